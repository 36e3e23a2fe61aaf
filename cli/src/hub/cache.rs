//! The layout of the Hugging Face cache:
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH               a file's content
//!                     snapshots/REVISION/PATH  a link to its blob
//!                     trees/REVISION.json      the revision's listing
//!                     refs/main                the revision in use
//! .locks/models--OWNER--NAME/HASH.lock
//! ```

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow};
use sconce_hub::Sizes;
use sconce_hub::selection::{INDEX, Selection};

use super::listing::{Listing, RemoteFile, is_revision};
use super::{ModelName, Need, settings};

pub struct Cache {
    pub(super) root: PathBuf,
}

impl Cache {
    pub fn from_env() -> Result<Self> {
        let root = settings::cache_root().context("there is no home folder for the cache. Set HF_HOME")?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn repository(&self, name: &str) -> Repository {
        let folder = format!("models--{}", name.replace('/', "--"));
        Repository { folder: self.root.join(&folder), locks: self.root.join(".locks").join(folder) }
    }

    /// Sorted.
    pub(super) fn repository_names(&self) -> Result<Vec<ModelName>> {
        let entries = match fs::read_dir(&self.root) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|cause| disk_error(&self.root, &cause))?,
        };
        let name = |folder: &str| folder.strip_prefix("models--")?.replace("--", "/").parse().ok();
        let mut names: Vec<ModelName> =
            entries.flatten().filter_map(|entry| name(entry.file_name().to_str()?)).collect();
        names.sort_by_key(|name| name.repository.to_ascii_lowercase());
        Ok(names)
    }
}

#[derive(Clone)]
pub struct Repository {
    pub folder: PathBuf,
    pub locks: PathBuf,
}

impl Repository {
    pub fn snapshot(&self, revision: &str) -> Snapshot {
        Snapshot { repository: self.clone(), revision: revision.into() }
    }

    pub fn main(&self) -> Option<Snapshot> {
        let revision = fs::read_to_string(self.folder.join("refs").join("main")).ok()?;
        is_revision(revision.trim()).then(|| self.snapshot(revision.trim()))
    }

    /// The main one first, then the most recently changed.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let main = self.main().map(|main| main.revision);
        let entries = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let revisions = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut snapshots: Vec<_> =
            revisions.filter(|it| is_revision(it)).map(|it| self.snapshot(&it)).collect();
        snapshots.sort_by_cached_key(|snapshot| {
            let changed = fs::metadata(snapshot.folder()).and_then(|status| status.modified()).ok();
            (main.as_ref() != Some(&snapshot.revision), Reverse(changed))
        });
        snapshots
    }

    pub fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    pub fn partial_blob(&self, hash: &str) -> PathBuf {
        self.blobs().join(format!("{hash}.incomplete"))
    }

    /// Keeps other processes from downloading the blob until the returned file is dropped.
    pub fn lock(&self, hash: &str, before_waiting: impl FnOnce()) -> Result<File> {
        let path = self.locks.join(format!("{hash}.lock"));
        let file = create(&path, |path| File::options().create(true).append(true).read(true).open(path))?;
        // Some network file systems have no locks, which is no reason to refuse the download.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            before_waiting();
            file.lock().map_err(|cause| disk_error(&path, &cause))?;
        }
        Ok(file)
    }
}

pub struct Snapshot {
    pub repository: Repository,
    pub revision: String,
}

impl Snapshot {
    pub fn folder(&self) -> PathBuf {
        self.repository.folder.join("snapshots").join(&self.revision)
    }

    pub fn select(&self, available: &Sizes, model: &ModelName, need: Need) -> Result<Selection> {
        // A tag names a GGUF model, which has no use for the index.
        let index = if model.tag.is_none() { self.index(available) } else { None };
        Selection::new(available, index.as_deref(), model, need)
    }

    pub fn path_of_model(&self, selection: &Selection) -> PathBuf {
        selection.gguf.as_ref().map_or_else(|| self.folder(), |file| self.path_of(file))
    }

    /// The index of safetensors shards, if all of it is here.
    pub fn index(&self, available: &Sizes) -> Option<Vec<u8>> {
        fs::read(self.path_of(INDEX)).ok().filter(|index| available.get(INDEX) == Some(&(index.len() as u64)))
    }

    pub fn path_of(&self, file: &str) -> PathBuf {
        self.folder().join(file)
    }

    pub fn size_of(&self, file: &str) -> Option<u64> {
        file_size(&self.path_of(file))
    }

    /// Where all of `file` is: in this snapshot, or in a blob that another revision brought.
    pub fn whole_copy(&self, file: &str, remote: &RemoteFile) -> Option<PathBuf> {
        let blob = remote.hash().map(|hash| self.repository.blobs().join(hash));
        [self.path_of(file)].into_iter().chain(blob).find(|path| file_size(path) == Some(remote.size))
    }

    /// The files that are here.
    pub fn sizes(&self) -> Sizes {
        let folder = self.folder();
        let entry = |path: PathBuf| Some((name_in(&folder, &path)?, file_size(&path)?));
        files_under(&folder).into_iter().filter_map(entry).collect()
    }

    fn listing_path(&self) -> PathBuf {
        self.repository.folder.join("trees").join(format!("{}.json", self.revision))
    }

    pub fn listing(&self) -> Option<Listing> {
        Listing::parse(&fs::read(self.listing_path()).ok()?)
    }

    pub fn save_listing(&self, listing: &Listing) -> Result<()> {
        create(&self.folder(), |folder| fs::create_dir_all(folder))?;
        // Listings are trusted for good, so one with withheld hashes is not kept.
        if self.listing().is_none() && listing.files.values().all(|file| file.hash().is_some()) {
            replace(&self.listing_path(), &serde_json::to_vec(listing)?)?;
        }
        Ok(())
    }

    pub fn make_main(&self) -> Result<()> {
        if self.repository.main().is_some_and(|main| main.revision == self.revision) {
            return Ok(());
        }
        replace(&self.repository.folder.join("refs").join("main"), self.revision.as_bytes())
    }

    /// Makes `file` show the blob `hash`. The link is relative, so that the cache can be moved.
    pub fn link(&self, file: &str, hash: &str) -> Result<()> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;

        let to_repository: PathBuf = std::iter::repeat_n("..", file.split('/').count() + 1).collect();
        create(&self.path_of(file), |path| {
            // Usually there is nothing to remove; any other failure shows in the next step.
            let _ = fs::remove_file(path);
            // Without links (FAT, or Windows outside developer mode), the snapshot holds the file itself.
            // Wine reports success without making one.
            symlink(to_repository.join("blobs").join(hash), path)
                .and_then(|()| fs::symlink_metadata(path).map(drop))
                .or_else(|_| fs::rename(self.repository.blobs().join(hash), path))
        })
    }
}

/// A file's path from `folder` on, as the hub writes it.
pub fn name_in(folder: &Path, file: &Path) -> Option<String> {
    Some(file.strip_prefix(folder).ok()?.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
}

pub fn file_size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|status| status.len())
}

/// Files and links at any depth. Links to folders are not followed.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let expand = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_under(&entry.path()),
        _ => vec![entry.path()],
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(expand).collect()
}

/// Runs `make` on `path` once its folder exists.
pub fn create<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).and_then(|()| make(path)).map_err(|cause| disk_error(path, &cause))
}

/// Readers see the old content or the new, never a part.
fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_extension(format!("{}.tmp", std::process::id()));
    create(path, |path| {
        fs::write(&draft, content).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })
    })
}

pub fn disk_error(path: &Path, cause: &io::Error) -> Error {
    let path = path.display();
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => anyhow!(
            "the disk is full at {path}. Free some space (`sconce list`, `sconce rm`) and the download \
             resumes, or set HF_HOME to a folder on another disk"
        ),
        _ => anyhow!("cannot use {path}: {cause}. Check its permissions, or set HF_HOME to another folder"),
    }
}
