//! Files that get their names only when they are complete, so that a failure leaves what was there.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, ensure, error, human_bytes};

/// Dropping it removes what was written.
pub(crate) struct Unfinished {
    pub file: File,
    path: PathBuf,
    size: u64,
    temporary: Temporary,
}

/// A field of its own, so that it is dropped after the file is closed.
struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

impl Unfinished {
    /// Opens a file beside `path`. Messages say that it needs `size` bytes.
    pub fn create(path: &Path, size: u64) -> Result<Self> {
        Self::check(path)?;
        let temporary = path.with_added_extension(format!("{}.part", std::process::id()));
        let file = File::create(&temporary).map_err(|cause| failure(path, size, &cause))?;
        Ok(Self { file, path: path.into(), size, temporary: Temporary(temporary) })
    }

    pub fn check(path: &Path) -> Result<()> {
        ensure!(
            path.file_name().is_some() && !fs::metadata(path).is_ok_and(|found| !found.is_file()),
            InvalidRequest,
            "cannot write to `{}`, which is not a plain file. Give a name such as model.gguf",
            path.display()
        );
        Ok(())
    }

    /// Refuses a `path` that is one of the `inputs`, under any name.
    pub fn ensure_apart(path: &Path, inputs: &[PathBuf]) -> Result<()> {
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        ensure!(
            !inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)),
            InvalidRequest,
            "the output {} is the same file as an input, which it would destroy. Choose another name",
            path.display()
        );
        Ok(())
    }

    pub fn failed(&self, cause: io::Error) -> Error {
        failure(&self.path, self.size, &cause)
    }

    /// Waits until the disk has it all. Some report only now that they are full.
    pub fn flush(&self) -> Result<()> {
        self.file.sync_data().map_err(|cause| self.failed(cause))
    }

    pub fn finish(self) -> Result<()> {
        self.flush()?;
        let Self { file, path, size, temporary } = self;
        drop(file);
        fs::rename(&temporary.0, &path).map_err(|cause| failure(&path, size, &cause))
    }
}

fn failure(path: &Path, size: u64, cause: &io::Error) -> Error {
    let (path, size) = (path.display(), human_bytes(size));
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => error!(
            Io,
            "cannot write {path}: the disk is full, or allows no file so large ({cause}). Free {size} of space, or \
             choose another disk"
        ),
        _ => error!(
            Io,
            "cannot write {path}: {cause}. Choose a folder that exists, is writable and has {size} free"
        ),
    }
}
