//! `sconce serve`

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sconce::{EngineOptions, Model, Pooling, Purpose};
use sconce_server::{Server, ServerOptions};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::options::{DraftArgs, EngineArgs, KeyArgs, ModelArgs, NamedModelArgs, ReplyArgs};
use crate::{model_word, output};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 opens the server to the network
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Requests that run at once (-np) [default: 4]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    parallel: Option<i64>,
    /// The model's name in replies [default: its file's name]
    #[arg(short, long, value_name = "NAME")]
    alias: Option<String>,

    /// How embeddings pool if the model's file does not say: mean, last or cls. rank asks for a reranker
    #[arg(long, value_parser = pooling)]
    pooling: Option<PoolingChoice>,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    model: NamedModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    reply: ReplyArgs,
    #[command(flatten)]
    draft: DraftArgs,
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
    /// The largest request body, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=2048))]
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

#[derive(Clone, Copy)]
enum PoolingChoice {
    Embedding(Pooling),
    Rank,
}

/// llama-server counts reranking as a kind of pooling.
fn pooling(text: &str) -> sconce::Result<PoolingChoice> {
    if text == "rank" { Ok(PoolingChoice::Rank) } else { text.parse().map(PoolingChoice::Embedding) }
}

/// The value of `--cors` is optional, so it would swallow a model that follows.
fn origin(text: &str) -> Result<String, &'static str> {
    if model_word::looks_like_model(text) && !text.contains("://") {
        return Err("that is a model, not an origin. Put it before --cors");
    }
    Ok(text.into())
}

pub fn run(args: Args) -> Result<()> {
    tokio::runtime::Runtime::new().context("cannot start the server's threads")?.block_on(serve(args))
}

async fn serve(args: Args) -> Result<()> {
    // First, since a download can take long, and the port may be taken.
    let listener = TcpListener::bind((args.host.as_str(), args.port)).await.with_context(|| {
        format!("cannot listen on {}, port {} (choose others with --host and --port)", args.host, args.port)
    })?;
    let address = listener.local_addr()?;
    let named = args.model.merged();
    let keys = args.access.keys.read()?;
    let model = named.open(true)?;
    let server = Server::start(&model, args.options(&model, keys, address)?).map_err(from_library)?;
    let stop = stop_signal()?;
    output::status(format_args!("listening on http://{address}"));

    let loading = server.clone();
    let name = named.describe(&model);
    tokio::spawn(async move {
        if let Ok(device) = loading.loaded().await {
            output::status(format_args!("{name} is ready on {device}"));
        }
    });
    Ok(server.serve(listener, stop).await?)
}

/// So that the exit status tells a wrong call from a failure.
fn from_library(error: io::Error) -> anyhow::Error {
    error.downcast::<sconce::Error>().map_or_else(Into::into, Into::into)
}

/// Resolves at the first Ctrl-C or SIGTERM. The second ends the process.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (sender, mut signals) = mpsc::unbounded_channel();
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let mut source = signal(kind)?;
            let sender = sender.clone();
            tokio::spawn(async move { while source.recv().await.is_some() && sender.send(()).is_ok() {} });
        }
    }
    #[cfg(not(unix))]
    tokio::spawn(async move { while tokio::signal::ctrl_c().await.is_ok() && sender.send(()).is_ok() {} });
    Ok(async move {
        signals.recv().await;
        output::status("stopping once the running requests end; press Ctrl-C again to stop now");
        tokio::spawn(async move {
            if signals.recv().await.is_some() {
                std::process::exit(1);
            }
        });
    })
}

impl Args {
    fn options(&self, model: &Model, keys: Vec<String>, address: SocketAddr) -> Result<ServerOptions> {
        let mut options = ServerOptions::new(model);
        let EngineOptions { sequences, scored_tokens, .. } = options.engine;
        options.engine = self.engine.options(model);
        options.engine.sequences = self.parallel.and_then(|count| count.try_into().ok()).unwrap_or(sequences);
        options.engine.scored_tokens = scored_tokens;
        self.draft.apply(&mut options.engine)?;
        // As in llama-server, a context that is given is what all requests share.
        options.engine.pool_tokens = options.engine.context;
        options.alias = self.alias.clone().unwrap_or_else(|| default_alias(&self.model.merged()));
        self.reply.apply(&mut options.defaults)?;
        options.template_variables = self.reply.chat(vec![]).variables;
        match self.pooling {
            Some(PoolingChoice::Embedding(pooling)) => options.pooling = Some(pooling),
            Some(PoolingChoice::Rank) => model.ensure_serves(Purpose::Reranking)?,
            None => {}
        }
        if model.pooling().zip(options.pooling).is_some_and(|(in_file, given)| in_file != given) {
            output::note("the model's file says how its embeddings pool, so --pooling has no effect");
        }

        let access = &self.access;
        options.api_keys = keys;
        options.cors_origins.clone_from(&access.cors);
        options.allowed_hosts.clone_from(&access.allow_host);
        if address.ip().is_loopback() {
            options.allowed_hosts.push(self.host.clone());
        } else {
            if options.allowed_hosts.is_empty() {
                options.allowed_hosts.push("*".into());
            }
            if options.api_keys.is_empty() {
                output::note("anyone who can reach this machine can use the server. Give it an --api-key");
            }
        }
        options.max_body_bytes = usize::from(access.max_body) << 20;
        options.max_queue = access.max_queue;
        [options.timeout, options.grace] =
            [access.timeout, access.grace].map(|time| Duration::from_secs(time.into()));
        Ok(options)
    }
}

fn default_alias(model: &ModelArgs) -> String {
    let name = model.name();
    // A hub's name is kept whole, whereas a path would tell clients about this machine.
    let file = std::path::absolute(name).ok().filter(|_| Path::new(name).exists());
    file.as_deref().and_then(Path::file_name).map_or(name.into(), |file| file.to_string_lossy().into())
}
