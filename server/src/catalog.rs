//! Where a server of several models finds them, and which one a name means.

use std::io;
use std::time::SystemTime;

use sconce::Model;

use crate::ServerOptions;

/// The models that a server may load. Its methods may block.
pub trait Catalog: Send + Sync + 'static {
    /// Those that are there now. Of two that a name fits, the earlier is taken.
    fn list(&self) -> Vec<Listing>;

    /// Opens one of them, by its listed name. `options` start as the server's: set what is the model's own.
    fn open(&self, name: &str, options: &mut ServerOptions) -> io::Result<Model>;

    /// Downloads a model for `/api/pull`, and reports the bytes that are done and their total.
    fn pull(&self, _name: &str, _progress: &dyn Fn(u64, u64)) -> io::Result<()> {
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "this server downloads no models. Use one that it lists",
        ))
    }
}

/// What is known of a model without opening it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Listing {
    /// What requests call it.
    pub name: String,
    /// What else they may call it.
    pub aliases: Vec<String>,
    /// The names of its adapters, each of which means the model with that adapter alone.
    pub adapters: Vec<String>,
    /// Labels for clients to show.
    pub tags: Vec<String>,
    /// The size of its files.
    pub bytes: u64,
    /// When they were last written.
    pub modified: SystemTime,
}

impl Listing {
    /// One whose size and age are not known.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            aliases: vec![],
            adapters: vec![],
            tags: vec![],
            bytes: 0,
            modified: SystemTime::UNIX_EPOCH,
        }
    }

    /// The index of the model that `name` means. Case, `:latest`, `.gguf` and `hf.co/` make no difference, and a tag may be
    /// left out where a model has only one.
    pub fn find(listings: &[Self], name: &str) -> Option<usize> {
        let wanted = plain(name);
        let plain_names: Vec<_> = listings.iter().map(|listing| plain(&listing.name)).collect();
        let is_untagged = |own: &String| own.rsplit_once(':').is_some_and(|(base, _)| base == wanted);
        let only_tag = || {
            let first = plain_names.iter().position(is_untagged)?;
            plain_names.iter().all(|own| !is_untagged(own) || *own == plain_names[first]).then_some(first)
        };
        (listings.iter().position(|listing| listing.name == name))
            .or_else(|| {
                listings.iter().position(|listing| {
                    listing.aliases.iter().chain(&listing.adapters).any(|alias| alias == name)
                })
            })
            .or_else(|| plain_names.iter().position(|own| *own == wanted))
            .or_else(only_tag)
    }

    /// The names that are most like `name`, best first.
    pub fn nearest<'a>(listings: &'a [Self], name: &str) -> Vec<&'a str> {
        const NAMES: usize = 5;
        const COMPARED_LETTERS: usize = 200;
        let wanted = plain(&name.chars().take(COMPARED_LETTERS).collect::<String>());
        let likeness =
            |listing: &'a Self| (strsim::sorensen_dice(&wanted, &plain(&listing.name)), &*listing.name);
        let mut names: Vec<_> = listings.iter().map(likeness).collect();
        names.sort_by(|a, b| b.0.total_cmp(&a.0));
        names.into_iter().take(NAMES).map(|(_, name)| name).collect()
    }

    pub(crate) fn modified_seconds(&self) -> u64 {
        self.modified.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_secs())
    }
}

fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    let name = ["hf.co/", "huggingface.co/"].iter().find_map(|host| name.strip_prefix(host)).unwrap_or(&name);
    let name = name.strip_suffix(":latest").unwrap_or(name);
    name.strip_suffix(".gguf").unwrap_or(name).into()
}
