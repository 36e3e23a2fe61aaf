//! One line for each request, which never holds its text.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::SERVICE_LOG;

/// nginx's status for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// The line is written when this is dropped, which for a stream is at its end.
pub struct Record {
    route: String,
    started: Instant,
    pub model: OnceLock<String>,
    pub status: OnceLock<u16>,
    /// An error's message may quote the request, so only its code is kept.
    pub error: OnceLock<&'static str>,
    pub prompt_tokens: AtomicUsize,
    pub cached_tokens: AtomicUsize,
    pub generated_tokens: AtomicUsize,
}

impl Record {
    pub fn new(route: String) -> Self {
        Self {
            route,
            started: Instant::now(),
            model: OnceLock::new(),
            status: OnceLock::new(),
            error: OnceLock::new(),
            prompt_tokens: AtomicUsize::new(0),
            cached_tokens: AtomicUsize::new(0),
            generated_tokens: AtomicUsize::new(0),
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let prompt_tokens = Some(self.prompt_tokens.load(Relaxed)).filter(|&tokens| tokens > 0);
        tracing::info!(
            target: SERVICE_LOG,
            route = self.route,
            model = self.model.get(),
            status = self.status.get().unwrap_or(&CLIENT_LEFT),
            error = self.error.get(),
            prompt_tokens,
            cached_tokens = prompt_tokens.map(|_| self.cached_tokens.load(Relaxed)),
            generated_tokens = prompt_tokens.map(|_| self.generated_tokens.load(Relaxed)),
            duration_ms = self.started.elapsed().as_millis() as u64,
            "request"
        );
    }
}
