//! This machine's models, as the server asks for them.

use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use sconce::{Model, ModelOptions};
use sconce_server::{Catalog, Listing, ServerOptions};

use super::Args;
use crate::arguments::{self, Setting};
use crate::hub::{Check, Hub, ModelName, Need};
use crate::library::{self, Entry, Library};
use crate::remedies;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub struct LocalModels {
    pub library: Library,
    /// That of `-m`, with its options.
    pub named: Option<(Entry, Vec<Setting>)>,
}

impl LocalModels {
    fn entries(&self) -> Vec<Entry> {
        let named = self.named.as_ref().map(|(entry, _)| entry);
        let mut entries = self.library.entries();
        entries.retain(|entry| named.is_none_or(|named| named.listing.name != entry.listing.name));
        named.cloned().into_iter().chain(entries).collect()
    }

    fn open_entry(&self, entry: &Entry, options: &mut ServerOptions) -> Result<Model> {
        let named = self.named.as_ref().filter(|(named, _)| named.listing.name == entry.listing.name);
        let settings = named.map_or_else(|| entry.settings(), |(_, settings)| Ok(settings.clone()))?;
        let args: Args = arguments::reparse(&settings, &[])?;
        let model = crate::options::open_at(&entry.path, args.model.merged().options()?)?;
        args.served.apply(&model, options)?;
        Ok(model)
    }
}

impl Catalog for LocalModels {
    fn list(&self) -> Vec<Listing> {
        library::listings(&self.entries())
    }

    fn open(&self, name: &str, options: &mut ServerOptions) -> io::Result<Model> {
        let entries = self.entries();
        let entry =
            library::find(&entries, name).context("it has just been removed").map_err(io::Error::other)?;
        // A path would tell clients about this machine.
        let without_path = |error| remedies::describe(&error).replace(&*entry.path.to_string_lossy(), name);
        self.open_entry(entry, options).map_err(|error| io::Error::other(without_path(error)))
    }

    fn pull(&self, name: &str, progress: &dyn Fn(u64, u64)) -> io::Result<()> {
        let Ok(model) = name.strip_suffix(":latest").unwrap_or(name).parse::<ModelName>() else {
            let message = format!(
                "`{name}` is no name on Hugging Face, and Sconce does not download from Ollama's registry. Use \
                 hf.co/owner/name[:QUANT], or pull it with Ollama, whose store Sconce reads"
            );
            let is_here = library::find(&self.entries(), name).is_some();
            return if is_here { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidInput, message)) };
        };
        let described = |error| io::Error::other(format!("{error:#}"));
        let hub = Hub::from_env().map_err(described)?;
        let check = Check { options: &ModelOptions::default(), needs_tokenizer: true };
        thread::scope(|scope| {
            let download = scope.spawn(|| hub.pull(&model, Need::Weights, Some(check)));
            while !download.is_finished() {
                progress(hub.progress.position(), hub.progress.length().unwrap_or(0));
                thread::sleep(PROGRESS_INTERVAL);
            }
            download
                .join()
                .unwrap_or_else(|cause| std::panic::resume_unwind(cause))
                .map(drop)
                .map_err(described)
        })
    }
}
