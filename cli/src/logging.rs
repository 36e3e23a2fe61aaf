//! The library's log, on standard error. By default only warnings show, and a server's requests and loads.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use sconce_server::SERVICE_LOG;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, fmt};

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
pub struct LogArgs {
    /// Add the log to this file too
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// How each line is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The same as --log-format json
    #[arg(long, hide = true)]
    log_jsonl: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

type Sink = Box<dyn Layer<Registry> + Send + Sync>;

impl LogArgs {
    fn is_json(&self) -> bool {
        self.log_jsonl || self.log_format == Format::Json
    }

    /// Says something about the service. As text it is a bare line, which scripts wait for.
    pub fn announce(&self, text: impl std::fmt::Display) {
        if self.is_json() { tracing::info!(target: SERVICE_LOG, "{text}") } else { output::status(text) }
    }

    fn sink(&self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> Sink {
        let layer =
            fmt::layer().with_writer(writer).with_target(false).with_ansi(false).log_internal_errors(false);
        if self.is_json() { layer.json().flatten_event(true).boxed() } else { layer.boxed() }
    }
}

/// A `service` has times in its log.
pub fn start(verbosity: u8, service: Option<&LogArgs>) -> Result<()> {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    // Zenoh reports every connection that ends, which our own messages say better.
    let network = if verbosity >= 3 { level } else { LevelFilter::OFF };
    let targets = [("zenoh", network), ("rustls", network), (SERVICE_LOG, LevelFilter::INFO)];
    let filter = Targets::new().with_default(level).with_targets(targets);

    let plain = fmt::layer().with_writer(|| output::Log).without_time().with_target(false).with_ansi(false);
    let mut sinks =
        vec![service.map_or_else(|| plain.log_internal_errors(false).boxed(), |it| it.sink(|| output::Log))];
    if let Some((service, path)) = service.and_then(|service| Some((service, service.log_file.as_ref()?))) {
        let file = File::options().append(true).create(true).open(path);
        let file =
            file.with_context(|| format!("cannot write the log to {} (--log-file)", path.display()))?;
        sinks.push(service.sink(Arc::new(file)));
    }
    // Not `init`, which would also let in what other crates write through `log`.
    let subscriber = tracing_subscriber::registry().with(sinks).with(filter);
    tracing::subscriber::set_global_default(subscriber).expect("it is set once");
    Ok(())
}
