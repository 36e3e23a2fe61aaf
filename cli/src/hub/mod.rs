//! Models by name: downloads from Hugging Face into the cache that its own tools use.

mod cache;
mod client;
mod download;
mod inventory;
mod listing;
mod settings;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use cache::Cache;
use cache::Snapshot;
use client::Client;
use listing::Listing;
pub use sconce_hub::Need;
use sconce_hub::name;
pub use sconce_hub::name::ModelName;
use sconce_hub::selection;
use settings::Settings;

use crate::output;

/// Turns `-m MODEL`, a path or `owner/name[:QUANT]`, into a local GGUF file or folder.
pub fn resolve(spec: &str, need: Need) -> Result<PathBuf> {
    // A broken link is a path too; opening it says what is wrong.
    let absence = match Path::new(spec).symlink_metadata() {
        Ok(_) => return Ok(spec.into()),
        Err(cause) => cause,
    };
    let Some(model) = spec.parse::<ModelName>().ok().filter(|_| !name::looks_like_path(spec)) else {
        ensure!(absence.kind() != ErrorKind::PermissionDenied, "{spec}: {absence}. Check its permissions");
        bail!(
            "{spec}: no such file or folder. Name a GGUF file, a model's folder, \
             or owner/name[:QUANT] on Hugging Face"
        );
    };
    Hub::from_env()?.resolve(&model, need)
}

/// A model whose files are all in the cache.
pub struct LocalModel {
    pub path: PathBuf,
    pub revision: String,
}

pub struct Hub {
    cache: Cache,
    settings: Settings,
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        Ok(Self { cache: Cache::from_env()?, settings: Settings::from_env() })
    }

    fn resolve(&self, model: &ModelName, need: Need) -> Result<PathBuf> {
        let repository = self.cache.repository(&model.repository);
        if let Some(main) = repository.main()
            && let Some(path) = find_complete(&main, model, need)
        {
            return Ok(path);
        }
        let failure = match self.pull(model, need) {
            Ok(local) => return Ok(local.path),
            Err(failure) => failure,
        };
        // An older revision, or one that lacks an optional file, beats no model. But the user is told.
        let path = repository.snapshots().iter().find_map(|snapshot| {
            Some(snapshot.path_of_model(&snapshot.select(&snapshot.sizes(), model, need).ok()?))
        });
        let Some(path) = path else { return Err(failure) };
        output::note(format_args!(
            "using {}, which may be outdated or lack optional files, because of this: {failure:#}",
            path.display()
        ));
        Ok(path)
    }

    /// Asks the hub for the newest revision, and downloads what the cache lacks of it.
    pub fn pull(&self, model: &ModelName, need: Need) -> Result<LocalModel> {
        self.fetch(model, need).with_context(|| format!("cannot download {model}"))
    }

    fn fetch(&self, model: &ModelName, need: Need) -> Result<LocalModel> {
        ensure!(!self.settings.offline, "HF_HUB_OFFLINE is set. Unset it to use the network");
        let client = Client::new(&self.settings, &model.repository)?;
        let revision = listing::newest_revision(&client)?;
        let listing = Listing::fetch(&client, &revision)?;
        let snapshot = self.cache.repository(&model.repository).snapshot(&revision);
        let select = || snapshot.select(&listing.sizes(), model, need);

        if select()?.files.iter().any(|file| file == selection::INDEX) {
            // Only the index can say which shards belong to the model.
            download::quietly(&client, &snapshot, selection::INDEX, &listing)?;
        }
        let selection = select()?;
        download::with_progress(&client, &snapshot, &selection, &listing)?;
        // Last, so that an update which stops half way leaves the older revision in use.
        snapshot.make_main()?;
        Ok(LocalModel { path: snapshot.path_of_model(&selection), revision })
    }
}

fn find_complete(snapshot: &Snapshot, model: &ModelName, need: Need) -> Option<PathBuf> {
    // Older tools keep no listing, and then the files that are there must speak for themselves.
    let sizes = snapshot.listing().map_or_else(|| snapshot.sizes(), |listing| listing.sizes());
    let selection = snapshot.select(&sizes, model, need).ok()?;
    let is_whole = |file: &String| snapshot.size_of(file).is_some_and(|size| sizes.get(file) == Some(&size));
    selection.files.iter().all(is_whole).then(|| snapshot.path_of_model(&selection))
}
