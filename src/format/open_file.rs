//! A file on disk that is read where it is asked for, and only as long as it is what was opened.
//!
//! It is not mapped into memory: a mapping shows another program's writes as if they were the model, and ends the
//! process when the file is cut short.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use positioned_io::ReadAt;

use super::Source;

pub(super) struct OpenFile {
    file: File,
    name: String,
    opened: Version,
}

/// Any write changes it. Renaming the file, or putting another in its place, does not.
#[derive(PartialEq)]
struct Version {
    size: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|status| Self { size: status.len(), modified: status.modified().ok() })
    }
}

impl OpenFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { opened: Version::of(&file)?, file, name })
    }
}

impl Source for OpenFile {
    fn size(&self) -> u64 {
        self.opened.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let read = self.file.read_exact_at(offset, buffer);
        // Afterwards, since a write marks the file before it changes any byte.
        if Version::of(&self.file)? != self.opened {
            return Err(io::Error::other(format!("{} has changed on disk since it was opened", self.name)));
        }
        read
    }
}
