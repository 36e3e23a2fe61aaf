//! Every model on this machine, by name: the config file's, those in folders, our cache's, Ollama's and LM Studio's.

mod config;
mod folders;
mod ollama;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sconce_server::Listing;

use self::config::Config;
use crate::arguments::Setting;
use crate::hub::{Cache, ModelName};

#[derive(Clone, clap::Args)]
pub struct LibraryArgs {
    /// A folder whose models go by their file names; may be repeated
    #[arg(long, value_name = "FOLDER")]
    models_dir: Vec<PathBuf>,
    /// The TOML file that gives models their names and options [default: sconce/config.toml in the user's settings folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// A model that is whole on this machine.
#[derive(Clone)]
pub struct Entry {
    pub listing: Listing,
    pub source: Source,
    pub path: PathBuf,
    settings: Vec<Setting>,
    ollama: Option<ollama::Layers>,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Config,
    Folder,
    Cache,
    Ollama,
    LmStudio,
}

/// What a name stands for.
pub struct Resolved {
    /// A path, or a name on the hub.
    pub spec: String,
    /// The options that come with it, the stronger first.
    pub settings: Vec<Setting>,
}

impl Entry {
    /// `files` give its size and age.
    pub fn new(name: String, source: Source, path: PathBuf, files: &[PathBuf]) -> Self {
        let mut listing = Listing::new(name);
        for status in files.iter().filter_map(|file| file.metadata().ok()) {
            listing.bytes += status.len();
            listing.modified = listing.modified.max(status.modified().unwrap_or(listing.modified));
        }
        Self { listing, source, path, settings: vec![], ollama: None }
    }

    fn with_projector(mut self, file: Option<PathBuf>) -> Self {
        self.settings.extend(file.map(|file| Setting::new("default-mmproj", file.to_string_lossy())));
        self
    }

    /// A GGUF file or a folder.
    pub fn at(name: String, source: Source, path: &Path) -> Self {
        let files = if path.is_dir() { folders::children(path) } else { vec![path.into()] };
        Self::new(name, source, path.into(), &files)
    }

    /// The options that come with it, the stronger first.
    pub fn settings(&self) -> Result<Vec<Setting>> {
        let own = self.ollama.as_ref().map(|layers| layers.settings(&self.listing.name)).transpose()?;
        Ok(self.settings.iter().cloned().chain(own.into_iter().flatten()).collect())
    }
}

pub fn find<'a>(entries: &'a [Entry], name: &str) -> Option<&'a Entry> {
    let mut listings = listings(entries);
    // Only a server applies an adapter by its name. Elsewhere it would pass for the model as it is configured.
    listings.iter_mut().for_each(|listing| listing.adapters.clear());
    Some(&entries[Listing::find(&listings, name)?])
}

pub fn listings(entries: &[Entry]) -> Vec<Listing> {
    entries.iter().map(|entry| entry.listing.clone()).collect()
}

impl LibraryArgs {
    pub fn is_given(&self) -> bool {
        !self.models_dir.is_empty() || self.config.is_some()
    }

    pub fn open(&self) -> Result<Library> {
        let config = Config::read(self.config.as_deref())?;
        let folders: Vec<_> = self.models_dir.iter().chain(&config.folders).cloned().collect();
        for folder in &self.models_dir {
            ensure!(folder.is_dir(), "{} is no folder. Correct --models-dir", folder.display());
        }
        Ok(Library { config, folders })
    }
}

pub struct Library {
    config: Config,
    folders: Vec<PathBuf>,
}

impl Library {
    /// Of several with one name, only the first.
    pub fn entries(&self) -> Vec<Entry> {
        let found = self.found();
        let configured = self.config.models.iter().filter_map(|model| model.entry(&found));
        let mut entries: Vec<_> = configured.collect();
        for entry in found {
            if !entries.iter().any(|earlier| earlier.listing.name == entry.listing.name) {
                entries.push(entry);
            }
        }
        entries
    }

    /// The config file's models that are not on this machine.
    pub fn missing(&self) -> Vec<&str> {
        let found = self.found();
        self.config
            .models
            .iter()
            .filter(|model| model.entry(&found).is_none())
            .map(|model| &*model.name)
            .collect()
    }

    fn found(&self) -> Vec<Entry> {
        let in_folders = self.folders.iter().flat_map(|folder| folders::models_dir(folder));
        in_folders.chain(cached()).chain(ollama::entries()).chain(folders::lm_studio()).collect()
    }

    /// `None` for a name that is the hub's to answer, or nobody's.
    pub fn resolve(&self, name: &str) -> Result<Option<Resolved>> {
        let entries = self.entries();
        // The hub's own rules choose among a repository's files, and fetch what the cache lacks.
        let is_cached = |model: ModelName| {
            let of_it = |entry: &Entry| entry.listing.name.split(':').next() == Some(&model.repository);
            model.tag.is_none() && entries.iter().any(|entry| entry.source == Source::Cache && of_it(entry))
        };
        let is_ours = |entry: &&Entry| match entry.source {
            Source::Config | Source::Folder => true,
            Source::Cache => false,
            Source::Ollama | Source::LmStudio => !name.parse().is_ok_and(is_cached),
        };
        if let Some(entry) = find(&entries, name).filter(is_ours) {
            return Ok(Some(Resolved {
                spec: entry.path.to_string_lossy().into(),
                settings: entry.settings()?,
            }));
        }
        let absent = self.config.models.iter().find(|model| model.name == name);
        Ok(absent.map(|model| Resolved { spec: model.spec.clone(), settings: model.settings.clone() }))
    }
}

/// A cache that cannot be read hides no other model. `sconce list` says what is wrong with it.
fn cached() -> impl Iterator<Item = Entry> {
    let models = Cache::from_env().and_then(|cache| cache.models()).unwrap_or_default();
    models.into_iter().filter(|model| model.complete).map(|model| {
        let mut entry = Entry::at(model.name, Source::Cache, Path::new(&model.path));
        entry.listing.bytes = model.bytes;
        entry
    })
}

/// No shell expands `~` in a file.
pub fn expanded(path: &str) -> PathBuf {
    path.strip_prefix("~/")
        .zip(std::env::home_dir())
        .map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}
