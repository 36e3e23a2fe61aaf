//! The library's log, on standard error. By default only warnings show.

use tracing::Level;

pub fn start(verbosity: u8) {
    let level = match verbosity {
        0 => Level::WARN,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let format = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().with_target(false);
    format.with_max_level(level).log_internal_errors(false).init();
}
