//! `sconce serve`

mod catalog;
mod media;
mod model;
mod signals;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sconce_server::{Catalog, Server, ServerOptions};
use tokio::net::TcpListener;

use self::catalog::LocalModels;
use self::media::MediaArgs;
use self::model::ServedArgs;
pub use self::model::check_model_settings;
use crate::library::{Entry, Source};
use crate::logging::LogArgs;
use crate::options::{KeyArgs, ModelArgs, NamedModelArgs, byte_count};
use crate::{WrongCall, arguments, model_word};

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.help(
    "A GGUF file, a Hugging Face folder, a name from `sconce list`, or owner/name[:QUANT] on Hugging Face. Alone, it \
     answers every request [default: every model in `sconce list`, as requests name them]"
)))]
pub struct Args {
    /// The addresses to listen on, with commas between; 0.0.0.0 opens the server to the network
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The name of -m's model, or several with commas between [default: its file's name]
    #[arg(short, long, value_name = "NAMES")]
    alias: Option<String>,
    /// Labels for it in /v1/models, with commas between
    #[arg(long, value_name = "TAGS", default_value = "", hide_default_value = true)]
    tags: String,
    /// The most memory for all models together, such as 16G [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = byte_count)]
    max_memory: Option<u64>,
    /// The most models that are loaded at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    models_max: usize,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    pub log: LogArgs,
    #[command(flatten)]
    model: NamedModelArgs,
    #[command(flatten)]
    served: ServedArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access and limits")]
struct AccessArgs {
    #[command(flatten)]
    keys: KeyArgs,
    /// Let web pages from these origins, such as https://example.org, call the server; alone, from any
    #[arg(long, value_name = "ORIGINS", value_delimiter = ',', num_args = 0..=1, default_missing_value = "*", value_parser = origin)]
    cors: Vec<String>,
    /// Answer to these host names, besides localhost and IP addresses [default: none on loopback, else any]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Let clients download models through /api/pull [default: only on loopback]
    #[arg(long)]
    allow_pull: bool,
    #[command(flatten)]
    media: MediaArgs,
    /// Serve no chat page
    #[arg(long)]
    no_webui: bool,
    /// Do not show in /slots what is running
    #[arg(long)]
    no_slots: bool,
    /// The largest request body, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=2048))]
    max_body: u16,
    /// Requests that may wait for the running ones
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_queue: usize,
    /// How long a client may take to send a request, or leave a reply unread (-to)
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// How long running requests may go on after Ctrl-C or SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    grace: u32,
}

/// The value of `--cors` is optional, so it would swallow a model that follows.
fn origin(text: &str) -> Result<String, &'static str> {
    if model_word::looks_like_model(text) && !text.contains("://") {
        return Err("that is a model, not an origin. Put it before --cors");
    }
    Ok(text.into())
}

pub fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the server's threads")?;
    let outcome = runtime.block_on(serve(args));
    // A download would hold up the exit, and can go on later.
    runtime.shutdown_background();
    outcome
}

async fn serve(args: Args) -> Result<()> {
    // First, since a download can take long, and the port may be taken.
    let mut listeners = vec![];
    let mut addresses: Vec<SocketAddr> = vec![];
    for host in args.host.split(',').map(str::trim) {
        // All share the port that the first was given.
        let port = addresses.first().map_or(args.port, SocketAddr::port);
        let listener = TcpListener::bind((host, port)).await.with_context(|| {
            format!("cannot listen on {host}, port {port} (choose others with --host and --port)")
        })?;
        addresses.push(listener.local_addr()?);
        listeners.push(listener);
    }
    let is_private = addresses.iter().all(|address| address.ip().is_loopback());
    let named = args.model.merged();
    named.apply_offline();
    let server = match named.is_named() && !named.library.is_given() {
        true => args.one_model(&named, is_private)?,
        false => args.all_models(&named, is_private)?,
    };
    let stop = signals::stop_signal()?;
    addresses.iter().for_each(|address| args.log.announce(format_args!("listening on http://{address}")));
    let stop = async {
        stop.await;
        args.log.announce("stopping once the running requests end; press Ctrl-C again to stop now");
    };
    Ok(server.serve_all(listeners, stop).await?)
}

/// So that the exit status tells a wrong call from a failure.
fn from_library(error: io::Error) -> anyhow::Error {
    error.downcast::<sconce::Error>().map_or_else(Into::into, Into::into)
}

impl Args {
    fn one_model(&self, named: &ModelArgs, is_private: bool) -> Result<Server> {
        let keys = self.access.keys.read()?;
        let args: Self = arguments::reparse(&named.settings()?, &[])?;
        let model = args.model.merged().open(true)?;
        let mut options = ServerOptions::new(&model);
        (options.alias, options.more_aliases) = self.names(named);
        options.tags = listed(&self.tags);
        options.file_name = Some(default_alias(named));
        args.served.apply(&model, &mut options)?;
        self.apply(&mut options, keys, is_private);
        Server::start(&model, options).map_err(from_library)
    }

    fn all_models(&self, named: &ModelArgs, is_private: bool) -> Result<Server> {
        if named.opening.has_companions() {
            let remedy = "--lora and --mmproj suit one model. Use them with -m alone, or in the config file";
            return Err(WrongCall(remedy).into());
        }
        let mut options = ServerOptions::default();
        self.apply(&mut options, self.access.keys.read()?, is_private);
        let mut catalog = LocalModels { library: named.library.open()?, named: None };
        if named.is_named() {
            let (name, aliases) = self.names(named);
            let path = named.checked_path(&named.options()?, true)?;
            options.default_model = Some(name.clone());
            let mut entry = Entry::at(name, Source::Folder, &path);
            (entry.listing.aliases, entry.listing.tags) = (aliases, listed(&self.tags));
            catalog.named = Some((entry, named.settings()?));
        } else if self.alias.is_some() {
            self.log.announce("note: --alias names the model of -m, so it has no effect");
        }
        for name in catalog.library.missing() {
            self.log.announce(format_args!(
                "note: the config file's `{name}` is not on this machine. Pull it, or correct its `model`"
            ));
        }
        self.log.announce(match catalog.list().len() {
            0 => "there are no models yet. Get one with `sconce pull`, or name a folder with --models-dir"
                .into(),
            1 => "1 model loads when a request asks for it; `sconce list` names it".into(),
            count => format!("{count} models load as requests name them; `sconce list` has the names"),
        });
        Server::with_catalog(catalog, options).map_err(from_library)
    }

    /// The name of `-m`'s model, and its others. As in llama-server, the first in the alphabet leads.
    fn names(&self, named: &ModelArgs) -> (String, Vec<String>) {
        let mut names = listed(self.alias.as_deref().unwrap_or_default());
        names.sort();
        let first = if names.is_empty() { default_alias(named) } else { names.remove(0) };
        (first, names)
    }

    /// Sets what holds for the whole server.
    fn apply(&self, options: &mut ServerOptions, keys: Vec<String>, is_private: bool) {
        let access = &self.access;
        options.max_memory = self.max_memory;
        options.max_models = if self.models_max == 0 { usize::MAX } else { self.models_max };
        options.allow_pull = access.allow_pull || is_private;
        access.media.apply(options);
        options.page_out_when_idle = true;
        options.verbose = tracing::enabled!(tracing::Level::INFO);
        options.page = !access.no_webui;
        options.slots = !access.no_slots;
        options.api_keys = keys;
        options.cors_origins.clone_from(&access.cors);
        options.allowed_hosts.clone_from(&access.allow_host);
        if is_private {
            options.allowed_hosts.extend(listed(&self.host));
        } else {
            if options.allowed_hosts.is_empty() {
                options.allowed_hosts.push("*".into());
            }
            if options.api_keys.is_empty() {
                self.log.announce(
                    "note: anyone who can reach this machine can use the server. Give it an --api-key",
                );
            }
        }
        options.max_body_bytes = usize::from(access.max_body) << 20;
        options.max_queue = access.max_queue;
        options.timeout = Duration::from_secs(access.timeout.into());
        options.grace = Duration::from_secs(access.grace.into());
    }
}

fn listed(words: &str) -> Vec<String> {
    words.split(',').map(str::trim).filter(|word| !word.is_empty()).map(Into::into).collect()
}

fn default_alias(model: &ModelArgs) -> String {
    let name = model.name();
    // A hub's name is kept whole, whereas a path would tell clients about this machine.
    let file = std::path::absolute(name).ok().filter(|_| Path::new(name).exists());
    file.as_deref().and_then(Path::file_name).map_or(name.into(), |file| file.to_string_lossy().into())
}
