//! Files that get their names only when they are complete, so that a failure leaves what was there.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, ensure, error, human_bytes};

/// A part is called `NAME.sconce-PID.part`, so that no other program's file is taken for one.
const MARK: &str = "sconce-";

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
        remove_abandoned(path);
        let temporary = path.with_added_extension(format!("{MARK}{}.part", std::process::id()));
        let file = File::create(&temporary).map_err(|cause| failure(path, size, &cause))?;
        // Where a file system has no locks, nobody can take one to remove the file either.
        _ = file.try_lock();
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
        fs::rename(&self.temporary.0, &self.path).map_err(|cause| self.failed(cause))
    }
}

/// Removes the parts beside `path` that killed processes left. A living writer holds a lock on its own.
fn remove_abandoned(path: &Path) {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let part = entry.path();
        let is_abandoned = writer_of(&part).is_some_and(|writer| writer != std::process::id())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::options().write(true).open(&part).is_ok_and(|file| file.try_lock().is_ok());
        if is_abandoned && fs::remove_file(&part).is_ok() {
            tracing::warn!("removed {}, which an interrupted run left", part.display());
        }
    }
}

fn writer_of(part: &Path) -> Option<u32> {
    part.file_name()?.to_str()?.strip_suffix(".part")?.rsplit_once('.')?.1.strip_prefix(MARK)?.parse().ok()
}

fn failure(path: &Path, size: u64, cause: &io::Error) -> Error {
    let path = path.display();
    let size = human_bytes(size);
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
