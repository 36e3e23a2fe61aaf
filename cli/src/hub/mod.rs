//! Models by name: downloads from Hugging Face into the cache that its own tools use.

mod cache;
mod check;
mod client;
mod download;
mod inventory;
mod listing;
mod remote;
mod settings;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
pub use cache::Cache;
use cache::Snapshot;
pub use check::{Check, Refusal};
use client::Client;
pub use client::tls;
use indicatif::ProgressBar;
use listing::Listing;
use sconce::Projector;
pub use sconce_hub::Need;
pub use sconce_hub::name::ModelName;
use sconce_hub::selection;
use sconce_hub::selection::Selection;
use sconce_hub::{Sizes, gguf_models, name};
use settings::Settings;
pub use settings::go_offline;

use crate::output;

/// Turns `-m MODEL`, a path or `owner/name[:QUANT]`, into a local GGUF file or folder.
pub fn resolve(spec: &str, need: Need) -> Result<PathBuf> {
    resolve_with(spec, need, None)
}

/// The same, but weights are downloaded only if the model passes `check`.
pub fn resolve_checked(spec: &str, check: Check) -> Result<PathBuf> {
    resolve_with(spec, Need::Weights, Some(check))
}

fn resolve_with(spec: &str, need: Need, check: Option<Check>) -> Result<PathBuf> {
    match name_on_hub(spec)? {
        Some(model) => {
            let fetches_projector =
                need == Need::Weights && check.is_none_or(|check| check.options.projector == Projector::Auto);
            Hub { fetches_projector, ..Hub::from_env()? }.resolve(&model, need, check)
        }
        None => Ok(spec.into()),
    }
}

/// `None` for a path that exists.
pub fn name_on_hub(spec: &str) -> Result<Option<ModelName>> {
    // A broken link is a path too; opening it says what is wrong.
    let Err(absence) = Path::new(spec).symlink_metadata() else { return Ok(None) };
    let Some(model) = spec.parse::<ModelName>().ok().filter(|_| !name::looks_like_path(spec)) else {
        ensure!(absence.kind() != ErrorKind::PermissionDenied, "{spec}: {absence}. Check its permissions");
        bail!(
            "{spec}: no such file or folder. Name a GGUF file, a model's folder, one of `sconce list`, \
             or owner/name[:QUANT] on Hugging Face"
        );
    };
    Ok(Some(model))
}

/// The projector that came with a GGUF file in the cache.
pub fn cached_projector(model: &Path) -> Option<PathBuf> {
    let cache = Cache::from_env().ok()?;
    // REPOSITORY/snapshots/REVISION
    let depth = model.strip_prefix(cache.root()).ok()?.components().count().checked_sub(3)?;
    let snapshot = model.ancestors().nth(depth).filter(|_| model.is_file())?;
    let name = |path: &Path| cache::name_in(snapshot, path);
    let files: Vec<_> = cache::files_under(snapshot).iter().filter_map(|file| name(file)).collect();
    Some(snapshot.join(gguf_models::projector(&files, &name(model)?)?))
}

/// A model whose files are all in the cache.
pub struct LocalModel {
    pub path: PathBuf,
    pub revision: String,
}

pub struct Hub {
    cache: Cache,
    settings: Settings,
    /// Whether a GGUF model comes with its tower for images.
    pub fetches_projector: bool,
    /// Of the download that is running.
    pub progress: ProgressBar,
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            cache: Cache::from_env()?,
            settings: Settings::from_env(),
            fetches_projector: true,
            progress: ProgressBar::hidden(),
        })
    }

    fn resolve(&self, model: &ModelName, need: Need, check: Option<Check>) -> Result<PathBuf> {
        let repository = self.cache.repository(&model.repository);
        if let Some(main) = repository.main()
            && let Some(path) = self.find_complete(&main, model, need)
        {
            return Ok(path);
        }
        let failure = match self.pull(model, need, check) {
            Ok(local) => return Ok(local.path),
            Err(refusal) if refusal.is::<Refusal>() => return Err(refusal),
            Err(failure) => failure,
        };
        // An older revision, or one that lacks an optional file, beats no model. But the user is told.
        let path = repository.snapshots().iter().find_map(|snapshot| {
            let selection = snapshot.select(&snapshot.sizes(), model, need).ok()?;
            let is_misleading = need == Need::Weights && selection.gguf.is_none() && lacks_adapter(snapshot);
            (!is_misleading).then(|| snapshot.path_of_model(&selection))
        });
        let Some(path) = path else { return Err(failure) };
        output::note(format_args!(
            "using {}, which may be outdated or lack optional files, because of this: {failure:#}",
            path.display()
        ));
        Ok(path)
    }

    fn select(&self, snapshot: &Snapshot, sizes: &Sizes, model: &ModelName, need: Need) -> Result<Selection> {
        let selection = snapshot.select(sizes, model, need)?;
        Ok(if self.fetches_projector { selection.with_projector(sizes) } else { selection })
    }

    fn find_complete(&self, snapshot: &Snapshot, model: &ModelName, need: Need) -> Option<PathBuf> {
        // Older tools keep no listing, and then the files that are there must speak for themselves.
        let sizes = snapshot.listing().map_or_else(|| snapshot.sizes(), |listing| listing.sizes());
        let selection = self.select(snapshot, &sizes, model, need).ok()?;
        let is_whole =
            |file: &String| snapshot.size_of(file).is_some_and(|size| sizes.get(file) == Some(&size));
        selection.files.iter().all(is_whole).then(|| snapshot.path_of_model(&selection))
    }

    /// Asks the hub for the newest revision, and downloads what the cache lacks of it.
    pub fn pull(&self, model: &ModelName, need: Need, check: Option<Check>) -> Result<LocalModel> {
        self.fetch(model, need, check).map_err(|error| match error.is::<Refusal>() {
            true => error.context(format!("{model} cannot run, so its weights were not downloaded")),
            false => error.context(format!("cannot download {model}")),
        })
    }

    fn fetch(&self, model: &ModelName, need: Need, check: Option<Check>) -> Result<LocalModel> {
        ensure!(!self.settings.offline, "HF_HUB_OFFLINE or --offline is set. Unset it to use the network");
        let client = Client::new(&self.settings, &model.repository)?;
        let revision = listing::newest_revision(&client)?;
        let listing = Listing::fetch(&client, &revision)?;
        let snapshot = self.cache.repository(&model.repository).snapshot(&revision);
        let select = || self.select(&snapshot, &listing.sizes(), model, need);

        if select()?.files.iter().any(|file| file == selection::INDEX) {
            // Only the index can say which shards belong to the model.
            download::quietly(&client, &snapshot, selection::INDEX, &listing)?;
        }
        let selection = select()?;
        let heads = check.map(|check| check.run(&client, &snapshot, &selection, &listing)).transpose()?;
        download::with_progress(
            &client,
            &snapshot,
            &selection,
            &listing,
            &heads.unwrap_or_default(),
            &self.progress,
        )?;
        // Last, so that an update which stops half way leaves the older revision in use.
        snapshot.make_main()?;
        Ok(LocalModel { path: snapshot.path_of_model(&selection), revision })
    }
}

/// Without its adapter's file, a fine-tune would pass for its base model.
fn lacks_adapter(snapshot: &Snapshot) -> bool {
    snapshot.size_of(selection::ADAPTER).is_none()
        && snapshot.listing().is_some_and(|listing| listing.files.contains_key(selection::ADAPTER))
}
