//! Opening models by path.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::companions::ADAPTER_CONFIG;
use super::open_file::OpenFile;
use super::{Checkpoint, Files, Scope, Sourced, Storage, gguf};
use crate::error::{Error, Result, ensure, error};

impl Checkpoint {
    /// Opens a GGUF file, the set that a GGUF shard belongs to, or a Hugging Face folder.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::open_and_list(path)?.0)
    }

    /// Also gives every file that was opened.
    pub fn open_and_list(path: &Path) -> Result<(Self, Vec<PathBuf>)> {
        open(path, Scope::Everything)
    }

    /// Opens a GGUF adapter or a PEFT folder, which may be named by a file in it. Also gives the files.
    pub fn open_adapter(path: &Path) -> Result<(Self, Vec<PathBuf>)> {
        let is_in_folder = path.is_file()
            && path.with_file_name(ADAPTER_CONFIG).exists()
            && path.extension().is_some_and(|ending| ending != "gguf");
        let folder = if is_in_folder { &path.with_file_name(".") } else { path };
        if !folder.is_dir() {
            return Self::open_and_list(path);
        }
        let opened = RefCell::default();
        Ok((Self::peft_adapter(&Directory(folder, &opened))?, opened.into_inner()))
    }

    /// The projector in a folder, or the one that is named after a GGUF file.
    pub fn projector_of(path: &Path) -> Result<Option<Self>> {
        if path.is_dir() {
            return Self::projector_among(&Directory(path, &RefCell::default()));
        }
        Some(projector_path(path)).filter(|path| path.exists()).map(|path| Self::open(&path)).transpose()
    }

    /// Reads only metadata and side files, so the weights may be absent or of any type.
    pub fn open_vocabulary(path: &Path) -> Result<Self> {
        Ok(open(path, Scope::Vocabulary)?.0)
    }
}

/// `mmproj-NAME.gguf`, beside `NAME.gguf` or its shards.
pub(crate) fn projector_path(model: &Path) -> PathBuf {
    let name = model.file_name().unwrap_or_default().to_string_lossy();
    model.with_file_name(format!("mmproj-{}.gguf", gguf::ShardName::of_whole(&name, 1).stem))
}

fn open(path: &Path, scope: Scope) -> Result<(Checkpoint, Vec<PathBuf>)> {
    let opened = RefCell::new(vec![path.to_owned()]);
    let checkpoint = if path.is_dir() {
        Checkpoint::from_files(&Directory(path, &opened), scope)?
    } else {
        let siblings = Directory(path.parent().unwrap_or(path), &opened);
        gguf::open(
            open_existing(path)?,
            &path.file_name().unwrap_or_default().to_string_lossy(),
            &siblings,
            scope,
        )?
    };
    Ok((checkpoint, opened.into_inner()))
}

pub(super) fn open_existing(path: &Path) -> Result<Arc<dyn Storage>> {
    open_file(path)?.ok_or_else(|| error!(Io, "{}: no such file or folder. Check the path", path.display()))
}

/// A folder, and the files that have been asked for.
struct Directory<'a>(&'a Path, &'a RefCell<Vec<PathBuf>>);

impl Files for Directory<'_> {
    fn names(&self) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let mut names: Vec<_> = fs::read_dir(self.0)
            .and_then(|entries| entries.map(name).collect())
            .map_err(|cause| unreadable(self.0, &cause))?;
        names.sort();
        Ok(names)
    }

    fn open(&self, name: &str) -> Result<Option<Arc<dyn Storage>>> {
        self.1.borrow_mut().push(self.0.join(name));
        open_file(&self.0.join(name))
    }

    fn label(&self) -> String {
        self.0.display().to_string()
    }

    fn label_of(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }
}

fn open_file(path: &Path) -> Result<Option<Arc<dyn Storage>>> {
    let shown = path.display();
    let status = match fs::metadata(path) {
        Ok(status) => status,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            // Taking it for absent would silently drop, say, a chat template.
            ensure!(!path.is_symlink(), Io, "{shown}: a link to a file that is gone. Download it again");
            return Ok(None);
        }
        Err(cause) => return Err(unreadable(path, &cause)),
    };
    // Asked before opening, because opening a pipe waits for a writer.
    ensure!(status.is_file(), Io, "{shown}: not a regular file. Save the model to a file, and name that");
    let file = OpenFile::open(path).map_err(|cause| unreadable(path, &cause))?;
    Ok(Some(Arc::new(Sourced(file))))
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    error!(Io, "{}: cannot be read: {cause}. Check the path and its permissions", path.display())
}
