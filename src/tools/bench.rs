//! Times an engine on random tokens, by llama-bench's method, but with sampling included.

use std::time::Duration;

use web_time::Instant;

use crate::backend::wgpu::{LONG_PROMPT, MOST_KEYS_UNSPLIT};
use crate::error::{Result, ensure};
use crate::random;
use crate::{Engine, Event, KernelRun, Request};

/// What [`Engine::bench`] measures.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BenchOptions {
    /// Tokens of prompt to time; 0 skips that.
    pub prompt_tokens: usize,
    /// Decode steps to time; 0 skips that.
    pub generated_tokens: usize,
    /// Tokens that are in the context before either.
    pub depth: usize,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self { prompt_tokens: 512, generated_tokens: 128, depth: 0 }
    }
}

impl BenchOptions {
    /// The least that compiles the kernels which these will time, and wakes the caches.
    pub fn warm_up(&self) -> Self {
        Self {
            prompt_tokens: self.prompt_tokens.min(LONG_PROMPT),
            generated_tokens: self.generated_tokens.min(2),
            depth: self.depth.min(MOST_KEYS_UNSPLIT),
        }
    }

    /// The context that the engine needs.
    pub fn context(&self) -> usize {
        self.depth.saturating_add(self.prompt_tokens.max(self.generated_tokens)).saturating_add(2)
    }
}

/// One measurement. Rates count all of the engine's sequences together; a skipped part gives zeros.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BenchReport {
    /// Prompt tokens a second.
    pub prefill_rate: f64,
    /// Generated tokens a second.
    pub decode_rate: f64,
    /// Kernels run in each decode step.
    pub dispatches: f64,
    /// GPU submissions in each decode step.
    pub submissions: f64,
    /// GPU buffers made in each decode step.
    pub allocations: f64,
    /// The part of a decode step that is spent neither in kernels nor waiting for them.
    pub host_time: Duration,
    /// What crosses the network for each generated token.
    pub network_bytes: f64,
    /// Weights, cache and activations on the devices.
    pub device_bytes: u64,
}

impl Engine {
    /// Measures once, with as many sequences as the engine runs at a time. The engine must be idle.
    pub async fn bench(&mut self, options: &BenchOptions) -> Result<BenchReport> {
        self.measure(options, &mut None).await
    }

    /// Runs what [`Self::bench`] does, and times every kernel. On a GPU, that keeps kernels from overlapping.
    pub async fn profile(&mut self, options: &BenchOptions) -> Result<Vec<KernelRun>> {
        let mut runs = Some(vec![]);
        let outcome = self.measure(options, &mut runs).await;
        self.runner.stages.runs = None;
        outcome.map(|_| runs.unwrap_or_default())
    }

    /// Each device's name, and the bytes a second that it is measured to read from its memory.
    pub async fn bandwidths(&self) -> Result<Vec<(String, f64)>> {
        let mut bandwidths = vec![];
        for device in self.runner.stages.devices() {
            bandwidths.push((device.name(), device.bandwidth().await?));
        }
        Ok(bandwidths)
    }

    /// With `runs`, also records the kernels of the parts that are timed.
    async fn measure(
        &mut self,
        options: &BenchOptions,
        runs: &mut Option<Vec<KernelRun>>,
    ) -> Result<BenchReport> {
        ensure!(
            self.is_idle(),
            InvalidRequest,
            "the engine is busy. Let its requests end before measuring it"
        );
        self.discard_withdrawn().await?;
        let sequences = self.runner.stages.capacity.sequences;
        let device_bytes = self.runner.stages.shares().map(|share| share.memory.total()).sum();
        let mut report = BenchReport { device_bytes, ..BenchReport::default() };
        if options.prompt_tokens > 0 {
            let mut elapsed = Duration::ZERO;
            // One at a time, so that each is timed from exactly its depth.
            for _ in 0..sequences {
                self.submit_random(options.depth + options.prompt_tokens, 1)?;
                self.feed(options.depth).await?;
                let started = Instant::now();
                self.runner.stages.runs = runs.take();
                self.feed(options.prompt_tokens).await?;
                *runs = self.runner.stages.runs.take();
                elapsed += started.elapsed();
            }
            runs.iter_mut().flatten().for_each(|run| run.prefill = true);
            report.prefill_rate = (sequences * options.prompt_tokens) as f64 / elapsed.as_secs_f64();
        }
        if options.generated_tokens > 0 {
            let steps = options.generated_tokens;
            for _ in 0..sequences {
                self.submit_random(options.depth + 1, steps)?;
            }
            self.feed_all_but_last(options.depth).await?;
            let started = Instant::now();
            let before = self.runner.stages.counters();
            self.runner.stages.runs = runs.take();
            while !self.is_idle() {
                self.checked_step(usize::MAX).await?;
            }
            *runs = self.runner.stages.runs.take();
            let elapsed = started.elapsed();
            let after = self.runner.stages.counters();
            report.decode_rate = (sequences * steps) as f64 / elapsed.as_secs_f64();
            report.dispatches = (after.dispatches - before.dispatches) as f64 / steps as f64;
            report.submissions = (after.submissions - before.submissions) as f64 / steps as f64;
            report.allocations = (after.allocations - before.allocations) as f64 / steps as f64;
            report.network_bytes =
                (after.network_bytes - before.network_bytes) as f64 / (sequences * steps) as f64;
            report.host_time =
                elapsed.saturating_sub(after.device_time - before.device_time).div_f64(steps as f64);
        }
        Ok(report)
    }

    /// The decode steps a second that reading the weights alone allows, given [`Self::bandwidths`].
    pub fn bandwidth_limit(&self, bandwidths: &[(String, f64)]) -> f64 {
        let seconds = |(name, rate): &(String, f64)| {
            let own = self.runner.stages.shares().filter(|share| share.device.name() == *name);
            own.map(|share| share.bytes_a_step as f64).sum::<f64>() / rate
        };
        bandwidths.iter().map(seconds).sum::<f64>().recip()
    }

    fn submit_random(&mut self, length: usize, max_tokens: usize) -> Result<()> {
        let vocabulary = self.model.network().vocabulary as u64;
        let prompt = (0..length as u64)
            .map(|index| (random::draw(self.submitted, index) % vocabulary) as u32)
            .collect();
        self.submit(Request {
            max_tokens: Some(max_tokens),
            seed: Some(0),
            ignore_eos: true,
            reuse_prefix: false,
            ..Request::new(prompt)
        })?;
        Ok(())
    }

    async fn feed(&mut self, mut tokens: usize) -> Result<()> {
        while tokens > 0 {
            let before = self.runner.scheduler.computed;
            self.checked_step(tokens).await?;
            tokens -= (self.runner.scheduler.computed - before) as usize;
        }
        Ok(())
    }

    /// Brings every sequence to `depth`, holding back its last token so that none starts decoding early.
    async fn feed_all_but_last(&mut self, depth: usize) -> Result<()> {
        self.runner.scheduler.admit();
        let held: Vec<_> =
            self.runner.scheduler.running.iter_mut().filter_map(|sequence| sequence.tokens.pop()).collect();
        let mut left = depth * held.len();
        while left > 0 {
            let step = self.runner.scheduler.schedule(left);
            self.runner.run(&step, &[]).await?;
            self.runner.commit(&step).await?;
            left -= step.batch.tokens.len();
        }
        self.runner
            .scheduler
            .running
            .iter_mut()
            .zip(held)
            .for_each(|(sequence, token)| sequence.tokens.push(token));
        Ok(())
    }

    /// A model that computes NaN has no speed worth reporting.
    async fn checked_step(&mut self, tokens: usize) -> Result<()> {
        for event in self.step_within(tokens).await? {
            if let Event::Failed { error, .. } = event {
                self.runner.scheduler.remove(|_| true);
                return Err(error);
            }
        }
        Ok(())
    }
}
