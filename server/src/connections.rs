//! Accepts connections, ends those that stall, and stops gracefully.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;

use crate::{App, routes};

/// For the last errors to reach their clients, and for the engine to finish its step.
const FAREWELL: Duration = Duration::from_secs(5);

pub async fn serve(
    app: &Arc<App>,
    listeners: Vec<TcpListener>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let service = TowerToHyperService::new(routes::router(app));
    let connections = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    // As llama-server and Ollama write them, which some clients count on.
    http.title_case_headers(true);
    http.timer(TokioTimer::new()).header_read_timeout(app.options.timeout);

    let mut stop = pin!(stop);
    let mut broken = pin!(app.generator.broken());
    let outcome = loop {
        let mut arrivals: FuturesUnordered<_> = listeners.iter().map(TcpListener::accept).collect();
        let accepted = tokio::select! {
            Some(accepted) = arrivals.next() => accepted,
            () = &mut stop => break Ok(()),
            cause = &mut broken => break Err(io::Error::other(cause)),
        };
        match accepted {
            Ok((socket, _)) => {
                // Each token is a small write, which must not wait for the next.
                let _ = socket.set_nodelay(true);
                let mut socket = TimeoutStream::new(socket);
                socket.set_write_timeout(Some(app.options.timeout));
                let connection = http.serve_connection(TokioIo::new(Box::pin(socket)), service.clone());
                tokio::spawn(connections.watch(connection));
            }
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            // Such as too many open files, which passes as connections close.
            Err(cause) => {
                tracing::warn!("a connection could not be accepted: {cause}");
                sleep(Duration::from_millis(200)).await;
            }
        }
    };

    drop(listeners);
    app.is_closing.store(true, Relaxed);
    let mut closed = pin!(connections.shutdown());
    let is_overdue = timeout(app.options.grace, &mut closed).await.is_err();
    let released = app.generator.stop();
    let farewell = async {
        if is_overdue {
            closed.await;
        }
        released.await;
    };
    let _ = timeout(FAREWELL, farewell).await;
    outcome
}
