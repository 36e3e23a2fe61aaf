//! Listing and removing what the cache holds.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sconce_hub::gguf_models::{self, GgufModel};
use sconce_hub::selection::{CONFIG, Selection};
use serde::Serialize;

use super::cache::{Cache, Repository, Snapshot, disk_error, file_size, files_under};
use super::{ModelName, Need};

#[derive(Serialize)]
pub struct CachedModel {
    /// What `-m` and `rm` take.
    pub name: String,
    pub bytes: u64,
    pub complete: bool,
    revision: String,
    pub path: String,
}

impl Cache {
    /// Each model once, in the first snapshot that has all of it, or else any of it.
    pub fn models(&self) -> Result<Vec<CachedModel>> {
        let mut models = Vec::new();
        for ModelName { repository: name, .. } in self.repository_names()? {
            let snapshots = self.repository(&name).snapshots();
            let mut found: Vec<_> = snapshots.iter().flat_map(|it| models_in(it, &name)).collect();
            found.sort_by(|a, b| a.name.cmp(&b.name).then(b.complete.cmp(&a.complete)));
            found.dedup_by(|later, earlier| later.name == earlier.name);
            models.extend(found);
        }
        Ok(models)
    }

    /// Removes a repository, or with a tag one GGUF model, in every revision. Returns the bytes freed.
    pub fn remove(&self, model: &ModelName) -> Result<u64> {
        let repository = self.repository(&model.repository);
        let folder = &repository.folder;
        ensure!(folder.symlink_metadata().is_ok(), "{model} is not in the cache. See `sconce list`");
        let Some(tag) = &model.tag else {
            let files = if folder.is_symlink() { Vec::new() } else { files_under(folder) };
            let freed = files.iter().map(|file| own_size(file)).sum();
            // This removes links, and never what they lead to.
            fs::remove_dir_all(folder).map_err(|cause| disk_error(folder, &cause))?;
            return Ok(freed);
        };

        let doomed = files_of_tag(&repository, tag)?;
        ensure!(!doomed.is_empty(), "{model} is not in the cache. See `sconce list`");
        let root = fs::canonicalize(&self.root).map_err(|cause| disk_error(&self.root, &cause))?;
        for file in &doomed {
            ensure!(
                real_location(file).is_some_and(|file| file.starts_with(&root)),
                "{} lies outside the cache, behind a link, so nothing was removed. Remove it yourself",
                file.display()
            );
        }
        let freed = doomed.iter().map(|file| own_size(file)).sum();
        for file in &doomed {
            fs::remove_file(file).map_err(|cause| disk_error(file, &cause))?;
        }
        Ok(freed)
    }
}

fn models_in(snapshot: &Snapshot, repository: &str) -> Vec<CachedModel> {
    let model = |name, bytes, complete, path: PathBuf| CachedModel {
        name,
        bytes,
        complete,
        revision: snapshot.revision.clone(),
        path: path.to_string_lossy().into_owned(),
    };
    let present = snapshot.sizes();
    let partial = partial_blobs(snapshot);
    let bytes_of = |is_wanted: &dyn Fn(&String) -> bool| -> u64 {
        let partial = partial.iter().map(|(file, blob)| (file, own_size(blob)));
        let all = present.iter().map(|(file, size)| (file, *size)).chain(partial);
        all.filter(|(file, _)| is_wanted(file)).map(|(_, size)| size).sum()
    };

    let mut models = Vec::new();
    if present.contains_key(CONFIG) {
        let complete =
            Selection::of_folder(&present, snapshot.index(&present).as_deref(), Need::Weights).is_ok();
        let bytes = bytes_of(&|file| !file.ends_with(".gguf"));
        models.push(model(repository.to_owned(), bytes, complete, snapshot.folder()));
    }
    for GgufModel { label, files, shard_count, .. } in ggufs_in(snapshot) {
        let complete = files.iter().filter(|file| present.contains_key(*file)).count() == shard_count;
        let bytes = bytes_of(&|file| files.contains(file));
        models.push(model(format!("{repository}:{label}"), bytes, complete, snapshot.path_of(&files[0])));
    }
    models
}

/// The GGUF models of which anything is here, labelled as in the whole repository if that is known.
fn ggufs_in(snapshot: &Snapshot) -> Vec<GgufModel> {
    let present = snapshot.sizes();
    let partial = partial_blobs(snapshot);
    let is_here = |file: &String| present.contains_key(file) || partial.iter().any(|(it, _)| it == file);
    let known = snapshot.listing().map_or_else(|| present.clone(), |listing| listing.sizes());
    let mut models = gguf_models::find(known.keys());
    models.retain(|model| model.files.iter().any(is_here));
    models
}

/// Files whose download has begun, and where each is kept meanwhile.
fn partial_blobs(snapshot: &Snapshot) -> Vec<(String, PathBuf)> {
    let files = snapshot.listing().into_iter().flat_map(|listing| listing.files);
    let blobs =
        files.filter_map(|(file, remote)| Some((file, snapshot.repository.partial_blob(remote.hash()?))));
    blobs.filter(|(_, blob)| file_size(blob).is_some()).collect()
}

/// The links of the model that `tag` names exactly, its partial downloads, and the blobs that only it uses.
fn files_of_tag(repository: &Repository, tag: &str) -> Result<BTreeSet<PathBuf>> {
    let mut doomed = BTreeSet::new();
    for snapshot in repository.snapshots() {
        let mut models = ggufs_in(&snapshot);
        let is_last = models.len() == 1;
        models.retain(|model| model.is_named(tag));
        ensure!(
            models.len() <= 1,
            "several models fit. Use one of the tags {}",
            gguf_models::labels(&models)
        );
        let Some(GgufModel { mut files, .. }) = models.pop() else { continue };
        files.extend(snapshot.sizes().into_keys().filter(|file| is_last && gguf_models::is_projector(file)));
        doomed.extend(files.iter().map(|file| snapshot.path_of(file)).filter(|path| path.exists()));
        let partial = partial_blobs(&snapshot).into_iter().filter(|(file, _)| files.contains(file));
        doomed.extend(partial.map(|(_, blob)| blob));
    }

    let blobs = fs::canonicalize(repository.blobs()).ok();
    let blob_of = |link: &PathBuf| {
        let target = real_location(&link.parent()?.join(fs::read_link(link).ok()?))?;
        (target.parent() == blobs.as_deref()).then_some(target)
    };
    let links = files_under(&repository.folder.join("snapshots"));
    let kept: BTreeSet<_> = links.iter().filter(|link| !doomed.contains(*link)).filter_map(blob_of).collect();
    let unused: Vec<_> = doomed.iter().filter_map(blob_of).filter(|blob| !kept.contains(blob)).collect();
    doomed.extend(unused);
    Ok(doomed)
}

/// Where the entry `path` itself is, be it a link or not.
fn real_location(path: &Path) -> Option<PathBuf> {
    Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
}

/// What removing the entry frees: nothing for a link.
fn own_size(path: &Path) -> u64 {
    path.symlink_metadata().ok().filter(fs::Metadata::is_file).map_or(0, |status| status.len())
}
