//! The library's log, on standard error. By default only warnings show.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start(verbosity: u8) {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    // Zenoh reports every connection that ends, which our own messages say better.
    let network = if verbosity >= 3 { level } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(level).with_targets([("zenoh", network), ("rustls", network)]);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(|| crate::output::Log)
        .without_time()
        .with_target(false)
        .with_ansi(false);
    let subscriber = tracing_subscriber::registry().with(format.log_internal_errors(false)).with(filter);
    // Not `init`, which would also let in what other crates write through `log`.
    tracing::subscriber::set_global_default(subscriber).expect("it is set once");
}
