//! How a server is told to stop.

use anyhow::Result;
use tokio::sync::mpsc;

/// Resolves at the first Ctrl-C or SIGTERM. The second ends the process.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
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
        tokio::spawn(async move {
            if signals.recv().await.is_some() {
                std::process::exit(1);
            }
        });
    })
}
