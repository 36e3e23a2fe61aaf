//! The figures behind `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sconce::EngineStats;

pub struct Metrics {
    registry: Registry,
    /// By route and status.
    pub responses: Family<[(&'static str, String); 2], Counter>,
    pub accepted: Counter,
    pub finished: Counter,
    pub failed: Counter,
    pub cancelled: Counter,
    pub prompt_tokens: Counter,
    pub cached_tokens: Counter,
    pub generated_tokens: Counter,
    pub preemptions: Counter,
    pub reloads: Counter,
    pub first_token_seconds: Histogram,
    /// In the order of [`Self::observe`].
    engine: [Gauge; 5],
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("sconce");
        let responses = Family::default();
        registry.register("http_responses", "Responses by route and status", responses.clone());
        let first_token_seconds = Histogram::new(exponential_buckets(0.01, 2.0, 15));
        let help = "The time from a sequence's acceptance to its first token";
        registry.register("first_token_seconds", help, first_token_seconds.clone());
        let engine = [
            ("sequences_running", "Sequences in the batch"),
            ("sequences_waiting", "Sequences that wait for a place in the batch"),
            ("kv_pages", "Pages in the KV pool"),
            ("kv_pages_in_use", "Pages that sequences hold"),
            ("prefix_cache_bytes", "Memory that holds prefixes for reuse"),
        ]
        .map(|(name, help)| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        });
        let mut counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Self {
            accepted: counter("sequences_accepted", "Sequences that the engine took"),
            finished: counter("sequences_finished", "Sequences that ran to their end"),
            failed: counter("sequences_failed", "Sequences that ended with an error"),
            cancelled: counter("sequences_cancelled", "Sequences that nobody waited for any more"),
            prompt_tokens: counter("prompt_tokens", "Tokens in accepted prompts"),
            cached_tokens: counter("cached_tokens", "Prompt tokens that finished sequences reused"),
            generated_tokens: counter("generated_tokens", "Tokens generated"),
            preemptions: counter("preemptions", "Times that a sequence gave up its pages for another"),
            reloads: counter("reloads", "Times that the device was lost"),
            registry,
            responses,
            first_token_seconds,
            engine,
        }
    }
}

impl Metrics {
    pub fn observe(&self, stats: &EngineStats) {
        let counts =
            [stats.running, stats.waiting, stats.pages, stats.pages_in_use].map(|count| count as i64);
        for (gauge, value) in self.engine.iter().zip(counts.into_iter().chain([stats.cached_bytes as i64])) {
            gauge.set(value);
        }
    }

    pub fn to_text(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
