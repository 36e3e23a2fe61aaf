//! The figures behind `/metrics`.

use std::fmt::Write;
use std::sync::Mutex;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sconce::EngineStats;
use sconce_protocols::reply::Ending;

use crate::models::lock;

pub struct Metrics {
    registry: Registry,
    /// By route and status.
    pub responses: Family<[(&'static str, String); 2], Counter>,
    pub accepted: Counter,
    finished: Counter,
    pub failed: Counter,
    pub cancelled: Counter,
    pub prompt_tokens: Counter,
    cached_tokens: Counter,
    pub generated_tokens: Counter,
    preemptions: Counter,
    pub loads: Counter,
    pub reloads: Counter,
    pub first_token_seconds: Histogram,
    /// In the order of [`Self::observe`].
    engine: [Gauge; 7],
    totals: Mutex<Totals>,
}

/// What only llama-server's metrics need.
#[derive(Clone, Copy, Default)]
struct Totals {
    computed_tokens: f64,
    prompt_seconds: f64,
    reply_seconds: f64,
    steps: f64,
    busy_slots: f64,
    longest: f64,
    drafts: f64,
    drafted_tokens: f64,
    accepted_tokens: f64,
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
            ("model_bytes", "Memory that loaded models hold on all devices"),
            ("models_loaded", "Models that are loaded"),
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
            loads: counter("loads", "Times that a model was loaded"),
            reloads: counter("reloads", "Times that the device was lost"),
            registry,
            responses,
            first_token_seconds,
            engine,
            totals: Mutex::default(),
        }
    }
}

impl Metrics {
    /// Takes each loaded engine's figures and bytes.
    pub fn observe(&self, engines: impl Iterator<Item = (EngineStats, u64)>) {
        let mut sums = [0; 7];
        for (stats, bytes) in engines {
            let counts =
                [stats.running, stats.waiting, stats.pages, stats.pages_in_use].map(|count| count as u64);
            let values = counts.into_iter().chain([stats.cached_bytes, bytes, 1]);
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
        self.engine.iter().zip(sums).for_each(|(gauge, sum)| _ = gauge.set(sum as i64));
    }

    pub fn add_step(&self, before: &EngineStats, after: &EngineStats) {
        self.preemptions.inc_by(after.preemptions - before.preemptions);
        let mut totals = lock(&self.totals);
        totals.steps += 1.0;
        totals.busy_slots += before.running.max(after.running).max(1) as f64;
        totals.drafts += f64::from(after.drafted > before.drafted);
        totals.drafted_tokens += (after.drafted - before.drafted) as f64;
        totals.accepted_tokens += (after.accepted - before.accepted) as f64;
    }

    pub fn add_ending(&self, ending: &Ending, prompt_tokens: usize, generated_tokens: usize) {
        self.finished.inc();
        self.cached_tokens.inc_by(ending.cached_tokens as u64);
        let mut totals = lock(&self.totals);
        totals.computed_tokens += (prompt_tokens - ending.cached_tokens) as f64;
        totals.prompt_seconds += ending.prompt_time.as_secs_f64();
        totals.reply_seconds += ending.reply_time.as_secs_f64();
        totals.longest = totals.longest.max((prompt_tokens + generated_tokens) as f64);
    }

    /// In Prometheus's text format, since OpenMetrics forbids some of llama-server's names.
    pub fn to_text(&self) -> Result<String, std::fmt::Error> {
        let mut own = String::new();
        prometheus_client::encoding::text::encode_registry(&mut own, &self.registry)?;
        // There, a counter is declared by its samples' name.
        let counters = own.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
        let mut text = counters
            .fold(own.clone(), |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total ")));
        for (kind, figures) in [("counter", &self.llama_counters()[..]), ("gauge", &self.llama_gauges())] {
            for (name, help, value) in figures {
                writeln!(
                    text,
                    "# HELP llamacpp:{name} {help}\n# TYPE llamacpp:{name} {kind}\nllamacpp:{name} {value}"
                )?;
            }
        }
        Ok(text)
    }

    fn llama_counters(&self) -> [(&str, &str, f64); 10] {
        let totals = *lock(&self.totals);
        [
            ("prompt_tokens_total", "Prompt tokens computed", totals.computed_tokens),
            ("prompt_tokens_cached_total", "Prompt tokens reused", self.cached_tokens.get() as f64),
            ("prompt_seconds_total", "Time until first tokens", totals.prompt_seconds),
            ("tokens_predicted_total", "Tokens generated", self.generated_tokens.get() as f64),
            ("tokens_predicted_seconds_total", "Time after first tokens", totals.reply_seconds),
            ("n_decode_total", "Steps", totals.steps),
            ("n_tokens_max", "Tokens of the longest sequence", totals.longest),
            ("spec_decode_num_drafts_total", "Steps that checked a draft", totals.drafts),
            ("spec_decode_num_draft_tokens_total", "Drafted tokens", totals.drafted_tokens),
            (
                "spec_decode_num_accepted_tokens_total",
                "Drafted tokens that were right",
                totals.accepted_tokens,
            ),
        ]
    }

    fn llama_gauges(&self) -> [(&str, &str, f64); 5] {
        let totals = *lock(&self.totals);
        let ratio = |over: f64, under: f64| if under > 0.0 { over / under } else { 0.0 };
        let generated = self.generated_tokens.get() as f64;
        [
            (
                "prompt_tokens_seconds",
                "Prompt tokens a second",
                ratio(totals.computed_tokens, totals.prompt_seconds),
            ),
            ("predicted_tokens_seconds", "Generated tokens a second", ratio(generated, totals.reply_seconds)),
            ("requests_processing", "Sequences in the batch", self.engine[0].get() as f64),
            ("requests_deferred", "Sequences that wait", self.engine[1].get() as f64),
            ("n_busy_slots_per_decode", "Sequences a step", ratio(totals.busy_slots, totals.steps)),
        ]
    }
}
