//! A worker's cache: a file for each tensor, named by the hash of its bytes. No other name is ever used, and a file is
//! hashed again whenever it is opened, so it needs no index and no care about crashes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use positioned_io::ReadAt;

use crate::cluster::link::fresh_number;
use crate::cluster::manifest::{self, Hash};
use crate::error::{Error, Result, ensure, error};
use crate::format::{Source, Sourced, Tensor};

/// A partial file that is older was left by a worker that was killed.
const STALE: Duration = Duration::from_secs(3600);

pub(super) struct Store(PathBuf);

/// A tensor that is being received. Dropping it removes what has come.
pub(super) struct Arrival {
    file: File,
    path: PathBuf,
    pub received: u64,
}

impl Store {
    pub fn open(folder: Option<PathBuf>) -> Result<Self> {
        let folder = folder.or_else(|| Some(dirs::cache_dir()?.join("sconce").join("worker")));
        let this = Self(
            folder
                .ok_or_else(|| error!(Io[WorkerCache], "there is no cache folder. Set HOME, or name one"))?,
        );
        for entry in fs::create_dir_all(&this.0)
            .and_then(|()| fs::read_dir(&this.0))
            .map_err(|cause| this.failed(cause))?
            .flatten()
        {
            let age =
                entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if entry.path().extension().is_some_and(|ending| ending == "arriving")
                && age.is_some_and(|age| age > STALE)
            {
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(this)
    }

    fn failed(&self, cause: io::Error) -> Error {
        error!(
            Io[WorkerCache],
            "its cache {} cannot be written: {cause}. Free space there, or choose another",
            self.0.display()
        )
    }

    fn path(&self, hash: &Hash) -> PathBuf {
        self.0.join(blake3::Hash::from(*hash).to_hex().as_str())
    }

    /// `like`, with the bytes that have `hash`, if they are here and whole.
    pub fn find(&self, like: &Tensor, hash: &Hash) -> Option<Tensor> {
        fs::metadata(self.path(hash)).ok().filter(|file| file.len() == like.size())?;
        Some(stored(self.path(hash), like))
            .filter(|tensor| manifest::hash(tensor).is_ok_and(|found| found == *hash))
    }

    pub fn expect(&self) -> Result<Arrival> {
        let path = self.0.join(format!("{:016x}.arriving", fresh_number()?));
        let file = fs::create_dir_all(&self.0)
            .and_then(|()| File::create(&path))
            .map_err(|cause| self.failed(cause))?;
        Ok(Arrival { file, path, received: 0 })
    }

    pub fn append(&self, arrival: &mut Arrival, bytes: &[u8]) -> Result<()> {
        arrival.received += bytes.len() as u64;
        arrival.file.write_all(bytes).map_err(|cause| self.failed(cause))
    }

    /// Checked before it gets its name, so that nobody can spoil a sound file.
    pub fn keep(&self, arrival: &Arrival, like: &Tensor, hash: &Hash) -> Result<Tensor> {
        ensure!(
            manifest::hash(&stored(arrival.path.clone(), like))? == *hash,
            Device,
            "tensor {} arrived damaged. Check that the model's file is not being changed",
            like.name
        );
        // Where a file that is in use cannot be replaced, it is already this one.
        _ = fs::rename(&arrival.path, self.path(hash));
        Ok(stored(self.path(hash), like))
    }
}

fn stored(path: PathBuf, like: &Tensor) -> Tensor {
    Tensor { storage: Arc::new(Sourced(Stored { path, size: like.size() })), offset: 0, ..like.clone() }
}

/// Opened for each read, since a model has more tensors than a process may have open files.
struct Stored {
    path: PathBuf,
    size: u64,
}

impl Source for Stored {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        File::open(&self.path)?.read_exact_at(offset, buffer)
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
