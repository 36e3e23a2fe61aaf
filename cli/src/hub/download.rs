//! Brings files into the cache: resumed, locked and checked.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressStyle};
use ring::digest;

use sconce_hub::selection::Selection;

use super::cache::{self, Snapshot, disk_error};
use super::client::{self, Client, Failure, GATED_REMEDY};
use super::listing::{Listing, RemoteFile};
use crate::output;

const BUFFER_BYTES: usize = 1 << 18;
const BAR: &str = "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";

/// The first bytes of some files, which need not be asked for again.
pub type Heads = BTreeMap<String, Vec<u8>>;

pub fn quietly(client: &Client, snapshot: &Snapshot, file: &str, listing: &Listing) -> Result<()> {
    snapshot.save_listing(listing)?;
    fetch(client, snapshot, file, &listing.files[file], &[], &ProgressBar::hidden())
}

pub fn with_progress(
    client: &Client,
    snapshot: &Snapshot,
    selection: &Selection,
    listing: &Listing,
    heads: &Heads,
    bar: &ProgressBar,
) -> Result<()> {
    snapshot.save_listing(listing)?;
    let files = selection.files.iter().map(|file| (file, &listing.files[file]));
    let (cached, missing): (Vec<_>, Vec<_>) =
        files.partition(|(file, remote)| snapshot.whole_copy(file, remote).is_some());
    for (file, remote) in cached {
        fetch(client, snapshot, file, remote, &[], &ProgressBar::hidden())?;
    }
    if missing.is_empty() {
        return Ok(());
    }

    let total = missing.iter().fold(0u64, |total, (_, remote)| total.saturating_add(remote.size));
    let file = selection.gguf.as_ref().map(|file| format!(", {file}")).unwrap_or_default();
    output::status(format_args!("Downloading {}{file} ({})", client.repository, HumanBytes(total)));
    // The bar draws itself only on a terminal.
    bar.reset();
    bar.set_length(total);
    bar.set_style(ProgressStyle::with_template(BAR)?);
    bar.set_draw_target(ProgressDrawTarget::stderr());
    let fetched = missing.into_iter().try_for_each(|(file, remote)| {
        fetch(client, snapshot, file, remote, heads.get(file).map_or(&[], Vec::as_slice), bar)
    });
    bar.finish_and_clear();
    fetched
}

fn fetch(
    client: &Client,
    snapshot: &Snapshot,
    file: &str,
    remote: &RemoteFile,
    head: &[u8],
    bar: &ProgressBar,
) -> Result<()> {
    let is_in_place = || snapshot.size_of(file) == Some(remote.size);
    let bar_start = bar.position();
    if !is_in_place() {
        let hash = remote.hash().with_context(|| format!("the hub withholds {file}. {GATED_REMEDY}"))?;
        let repository = &snapshot.repository;
        let _lock = repository.lock(hash, || {
            bar.suspend(|| output::note(format_args!("waiting for another process that downloads {file}")));
        })?;
        let blob = repository.blobs().join(hash);
        if !is_in_place() && cache::file_size(&blob) != Some(remote.size) {
            let url = client.file_url(&snapshot.revision, file);
            let mut partial = Partial::open(repository.partial_blob(hash), remote, bar)?;
            partial.start_with(head)?;
            client::retry(|| partial.complete(client, &url)).context(file.to_owned())?;
            partial.save_as(blob)?;
        }
        if !is_in_place() {
            snapshot.link(file, hash)?;
        }
    }
    bar.set_position(bar_start.saturating_add(remote.size));
    Ok(())
}

/// A blob on its way, hashed as it grows.
struct Partial<'a> {
    path: PathBuf,
    file: File,
    remote: &'a RemoteFile,
    hasher: digest::Context,
    length: u64,
    greatest_length: u64,
    /// Whether its start is from an earlier run or request, and so may be the reason for a wrong hash.
    is_inherited: bool,
    bar: &'a ProgressBar,
    bar_start: u64,
}

impl<'a> Partial<'a> {
    fn open(path: PathBuf, remote: &'a RemoteFile, bar: &'a ProgressBar) -> Result<Self> {
        let open = |path: &_| File::options().create(true).truncate(false).read(true).write(true).open(path);
        let mut partial = Self {
            file: cache::create(&path, open)?,
            path,
            remote,
            hasher: hasher(remote),
            length: 0,
            greatest_length: 0,
            is_inherited: false,
            bar,
            bar_start: bar.position(),
        };
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = partial.on_disk(|file| file.read(&mut buffer))? {
            partial.count(&buffer[..count]);
            partial.is_inherited = true;
        }
        bar.reset_eta();
        Ok(partial)
    }

    fn start_with(&mut self, head: &[u8]) -> Result<()> {
        if self.length == 0 && !head.is_empty() {
            self.append(head)?;
            self.is_inherited = true;
        }
        Ok(())
    }

    fn on_disk<T>(&mut self, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        action(&mut self.file).map_err(|cause| disk_error(&self.path, &cause))
    }

    fn count(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.greatest_length = self.greatest_length.max(self.length);
        self.bar.set_position(self.bar_start.saturating_add(self.length));
    }

    fn clear(&mut self) -> Result<()> {
        self.hasher = hasher(self.remote);
        self.length = 0;
        self.is_inherited = false;
        self.on_disk(|file| file.set_len(0).and_then(|()| file.rewind()))
    }

    /// One attempt to get the rest.
    fn complete(&mut self, client: &Client, url: &str) -> Result<(), Failure> {
        if self.length < self.remote.size {
            self.receive(client, url)?;
        }
        let hash: String =
            self.hasher.clone().finish().as_ref().iter().map(|it| format!("{it:02x}")).collect();
        if self.remote.hash() == Some(&hash) {
            return Ok(());
        }
        let error = anyhow!(
            "what arrived does not match the file's checksum, and was discarded. \
             Try again, and check HF_ENDPOINT and any proxy"
        );
        let failure = if self.is_inherited { Failure::Passing(error) } else { Failure::Lasting(error) };
        self.clear()?;
        self.greatest_length = 0;
        Err(failure)
    }

    fn receive(&mut self, client: &Client, url: &str) -> Result<(), Failure> {
        let record = self.greatest_length;
        let response = client.get(url, self.length, None)?;
        let start = client::start_of(&response, self.length, self.remote.size);
        let mut body = response.into_body().into_reader();

        // Judged before anything is written, so that a stray page costs none of what is already here.
        let mut head = Vec::new();
        let head_read = body.by_ref().take(256).read_to_end(&mut head);
        client::refuse_web_page(&head)?;
        if start? == 0 {
            self.clear()?;
        }
        self.append(&head)?;

        let mut buffer = vec![0; BUFFER_BYTES];
        let mut outcome = head_read.map(drop);
        while outcome.is_ok() && self.length < self.remote.size {
            match body.read(&mut buffer) {
                Ok(0) => outcome = Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => self.append(&buffer[..count])?,
                Err(cause) => outcome = Err(cause),
            }
        }
        let failure = if self.length > record { Failure::AfterProgress } else { Failure::Passing };
        outcome.map_err(|cause| failure(client::cut_off(cause)))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.on_disk(|file| file.write_all(bytes))?;
        self.count(bytes);
        Ok(())
    }

    fn save_as(mut self, blob: PathBuf) -> Result<()> {
        // A blob is trusted by its name, so its bytes must be on the disk before it has one.
        self.on_disk(|file| file.sync_all())?;
        drop(self.file);
        fs::rename(&self.path, &blob).map_err(|cause| disk_error(&blob, &cause))
    }
}

/// Files in LFS go by their SHA-256, the others by Git's hash of a blob.
fn hasher(remote: &RemoteFile) -> digest::Context {
    if remote.lfs_sha256.is_some() {
        return digest::Context::new(&digest::SHA256);
    }
    let mut hasher = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    hasher.update(format!("blob {}\0", remote.size).as_bytes());
    hasher
}
