//! Finds out whether a model on the hub can run, before its weights are downloaded.

use std::fmt;

use anyhow::Result;
use sconce::{ErrorKind, ModelOptions, Preview};
use sconce_hub::selection::Selection;
use tracing::subscriber::NoSubscriber;

use super::cache::Snapshot;
use super::client::Client;
use super::download::Heads;
use super::listing::Listing;
use super::remote::{FIRST_BYTES, Remote};

/// How the model is going to be used.
#[derive(Clone, Copy)]
pub struct Check<'a> {
    pub options: &'a ModelOptions,
    /// Without one, a model still runs on token ids.
    pub needs_tokenizer: bool,
}

impl Check<'_> {
    /// Gives what it fetched on the way, so that nothing is fetched twice.
    pub fn run(
        self,
        client: &Client,
        snapshot: &Snapshot,
        selection: &Selection,
        listing: &Listing,
    ) -> Result<Heads> {
        let remote = |name: &String| Remote {
            client: client.clone(),
            url: client.file_url(&snapshot.revision, name),
            size: listing.files[name].size,
            copy: snapshot.whole_copy(name, &listing.files[name]),
            fetched: Default::default(),
        };
        let files: Vec<_> = selection.files.iter().map(|name| (name.clone(), remote(name))).collect();
        // Such files arrive whole with the first request. Then the checksum is the better judge of damage.
        let is_tiny = files.iter().all(|(_, file)| file.size <= FIRST_BYTES);
        if is_tiny && selection.gguf.is_some() {
            return Ok(Heads::new());
        }

        // Opening the downloaded model gives the same warnings.
        let verdict = tracing::subscriber::with_default(NoSubscriber::new(), || {
            let preview = Preview::from_sources(files.clone(), self.options)?;
            if self.needs_tokenizer { preview.tokenizer().map(drop) } else { Ok(()) }
        });
        let mut heads = Heads::new();
        for (name, file) in files {
            let fetched = std::mem::take(&mut *file.fetched());
            if let Some(failure) = fetched.failure {
                return Err(failure.context(name));
            }
            heads.insert(name, fetched.head);
        }
        let Err(error) = verdict else { return Ok(heads) };
        match error.kind() {
            ErrorKind::Unsupported => Err(Refusal(error).into()),
            ErrorKind::InvalidModel if !is_tiny => Err(Refusal(error).into()),
            ErrorKind::InvalidRequest => Err(error.into()),
            _ => Ok(heads),
        }
    }
}

/// Why the model, as the hub has it, cannot run.
#[derive(Debug)]
pub struct Refusal(sconce::Error);

impl fmt::Display for Refusal {
    /// The library speaks of files on a disk, which another download may mend. Here none would.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.0.to_string();
        let mut sentences = message.split(". ");
        f.write_str(sentences.next().unwrap_or_default())?;
        let (futile, useful): (Vec<_>, Vec<_>) = sentences
            .partition(|sentence| sentence.to_lowercase().contains("download") && sentence.contains("again"));
        useful.iter().try_for_each(|sentence| write!(f, ". {sentence}"))?;
        if !futile.is_empty() {
            f.write_str(". The repository itself is like that, so use another tag or release of the model")?;
        }
        Ok(())
    }
}

impl std::error::Error for Refusal {}
