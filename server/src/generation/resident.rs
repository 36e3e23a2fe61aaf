//! One model on the engines' thread: its engine, the jobs that it has, and those that wait for it.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use axum::http::StatusCode;
use pollster::block_on;
use sconce::{Engine, EngineStats, RequestGroup, Runtime};
use sconce_protocols::Served;
use sconce_protocols::driver::{Delivery, Driver, Failure};
use sconce_protocols::error::ApiError;
use sconce_protocols::progress::{Progress, Stopwatch};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use super::{Job, Status, Update, Usage};
use crate::heap::TrimOnDrop;
use crate::metrics::Metrics;
use crate::models::{Hosted, cannot_load, lock};
use crate::{KeepAlive, SERVICE_LOG, ServerOptions};

/// How often an idle engine looks after its workers, and one without them tries again.
const WORKER_INTERVAL: Duration = Duration::from_secs(1);
/// The room for its next tokens that a sequence should be sure of.
const REPLY_ROOM: usize = 256;

type Load = Pin<Box<dyn Future<Output = Result<Engine, Failure>>>>;

pub(super) struct Resident {
    driver: Driver,
    load: Option<Load>,
    /// Set while it is to be loaded even without a job.
    is_wanted: bool,
    retry_at: Option<Instant>,
    has_served: bool,
    running: BTreeMap<u64, Running>,
    waiting: VecDeque<Job>,
    pub keep_alive: KeepAlive,
    pub loaded_at: Instant,
    pub last_used: Instant,
    /// Beyond that of the working model which has had least.
    pub time_had: Duration,
    metrics: Arc<Metrics>,
    #[cfg(test)]
    gates: crate::tests::Gates,
    hosted: Arc<Hosted>,
}

/// A job that the engine has.
struct Running {
    updates: UnboundedSender<Update>,
    /// Its place in the queue is free once its last sequence ends, read or not.
    _place: OwnedSemaphorePermit,
    /// Those that have not finished, by their choice.
    sequences: BTreeMap<usize, Sequence>,
}

struct Sequence {
    stopwatch: Stopwatch,
    prompt_tokens: usize,
    generated_tokens: usize,
}

impl Resident {
    #[cfg_attr(not(test), allow(unused_variables))]
    pub fn new(hosted: Arc<Hosted>, metrics: Arc<Metrics>, options: &ServerOptions) -> Self {
        let Served { model, engine, .. } = hosted.settings();
        Self {
            driver: Driver::new(model.clone(), engine.clone()),
            load: None,
            is_wanted: false,
            retry_at: None,
            has_served: false,
            running: BTreeMap::new(),
            waiting: VecDeque::new(),
            keep_alive: hosted.keep_alive,
            loaded_at: Instant::now(),
            last_used: Instant::now(),
            time_had: Duration::ZERO,
            metrics,
            #[cfg(test)]
            gates: options.gates.clone(),
            hosted,
        }
    }

    pub fn id(&self) -> u64 {
        self.hosted.id
    }

    fn name(&self) -> &str {
        &self.hosted.listing.name
    }

    fn has_workers(&self) -> bool {
        !self.hosted.settings().engine.workers.is_empty()
    }

    pub fn is_loaded(&self) -> bool {
        self.driver.engine().is_some()
    }

    pub fn is_loading(&self) -> bool {
        self.load.is_some()
    }

    pub fn holds_memory(&self) -> bool {
        self.is_loaded() || self.is_loading()
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn has_work(&self) -> bool {
        self.is_loading() || !self.driver.is_idle()
    }

    pub fn has_idle_workers(&self) -> bool {
        self.has_workers() && self.is_loaded() && self.driver.is_idle()
    }

    pub fn is_needed(&self) -> bool {
        self.holds_memory() || self.is_wanted || !self.waiting.is_empty()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.driver.engine().is_some_and(|engine| engine.gpu_bytes() > 0)
    }

    pub fn weight_bytes(&self) -> u64 {
        let Served { model, engine, .. } = self.hosted.settings();
        model.memory(engine).map_or(0, |memory| memory.weights)
    }

    pub fn has_room(&self, runtime: &Runtime) -> bool {
        block_on(self.driver.has_room(runtime))
    }

    /// The number of the oldest job that waits for a load or for memory.
    pub fn waiting_since(&self, now: Instant) -> Option<u64> {
        let oldest = self.is_wanted.then_some(0).or(self.waiting.front().map(|job| job.id));
        oldest.filter(|_| self.retry_at.is_none_or(|at| at <= now))
    }

    /// When it unloads, if it stays idle.
    pub fn expiry(&self) -> Option<Instant> {
        let is_idle = self.is_loaded() && !self.is_busy() && self.waiting.is_empty();
        Some(self.last_used + self.keep_alive.duration().filter(|_| is_idle)?)
    }

    /// When it needs the thread next, without a command.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let work = self.has_work().then_some(now);
        let workers = self.has_idle_workers().then_some(now + WORKER_INTERVAL);
        [work, workers, self.expiry(), self.retry_at].into_iter().flatten().min()
    }

    pub fn load_unasked(&mut self) {
        self.is_wanted = true;
        self.hosted.status.send_replace(Status::Loading);
    }

    pub fn begin_load(&mut self, runtime: &Runtime) {
        let load = self.driver.loading(runtime);
        #[cfg(test)]
        let load = crate::tests::Gate::before(self.gates.loads.clone(), load);
        self.retry_at = None;
        self.loaded_at = Instant::now();
        self.load = Some(Box::pin(load));
    }

    /// A load is pending only to let others work, so nothing has to wake it.
    pub fn continue_load(&mut self) {
        let Some(load) = &mut self.load else { return };
        let Poll::Ready(outcome) = load.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
            return;
        };
        self.load = None;
        match outcome {
            Ok(engine) => self.install(engine),
            Err(failure) => self.give_up_or_retry(&failure),
        }
    }

    fn install(&mut self, engine: Engine) {
        let device = engine.device();
        let context = engine.context();
        let model = &self.hosted.settings().model;
        tracing::info!(
            target: SERVICE_LOG,
            "{} ({}, {}) is ready on {device}, with a context of {context} tokens",
            self.name(),
            model.architecture(),
            model.weight_format()
        );
        self.driver.install(engine);
        self.is_wanted = false;
        self.has_served = true;
        self.last_used = Instant::now();
        self.metrics.loads.inc();
        self.observe();
        self.hosted.status.send_replace(Status::Ready { device, context });
    }

    fn give_up_or_retry(&mut self, failure: &Failure) {
        let cause = failure.to_string();
        if let Some(pause) = self.driver.pause_after(failure) {
            self.retry_at = Some(Instant::now() + pause);
            return;
        }
        let error =
            if self.is_wanted { ApiError::unavailable(&cause) } else { cannot_load(self.name(), &cause) };
        self.waiting.drain(..).for_each(|job| _ = job.updates.send(Update::Failed(error.clone())));
        // Workers come back, so the server waits for them.
        if self.is_wanted && self.has_workers() && self.has_served {
            self.retry_at = Some(Instant::now() + WORKER_INTERVAL);
            self.hosted.status.send_replace(Status::Waiting { cause });
        } else if std::mem::take(&mut self.is_wanted) {
            self.hosted.status.send_replace(Status::Broken { cause });
        }
    }

    pub fn unload(&mut self, reason: &str) {
        let _trim = TrimOnDrop;
        self.driver.unload();
        self.observe();
        self.hosted.status.send_replace(Status::Unloaded);
        tracing::info!(target: SERVICE_LOG, "{} is unloaded, {reason}", self.name());
    }

    /// Publishes its usage, and gives its engine's figures and bytes.
    pub fn observe(&self) -> Option<(EngineStats, u64)> {
        let figures = self.driver.engine().map(|engine| (engine.stats(), engine.memory().total()));
        let usage = figures.zip(self.driver.engine()).map(|((stats, bytes), engine)| {
            let idle_time = if self.is_busy() { Duration::ZERO } else { self.last_used.elapsed() };
            let expires =
                self.keep_alive.duration().map(|time| SystemTime::now() + time.saturating_sub(idle_time));
            let slots =
                self.sequences().take(stats.running).map(|it| [it.prompt_tokens, it.generated_tokens]);
            Usage { bytes, gpu_bytes: engine.gpu_bytes(), expires, slots: slots.collect() }
        });
        *lock(&self.hosted.usage) = usage;
        figures
    }

    fn sequences(&self) -> impl Iterator<Item = &Sequence> {
        self.running.values().flat_map(|job| job.sequences.values())
    }

    pub fn enqueue(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    pub fn cancel(&mut self, job: u64) {
        self.waiting.retain(|waiting| waiting.id != job);
        self.running.remove(&job);
        self.last_used = Instant::now();
        self.metrics.cancelled.inc_by(self.driver.cancel(job) as u64);
    }

    fn can_hold(&self, tokens: usize) -> bool {
        self.driver
            .engine()
            .is_some_and(|engine| engine.can_hold((tokens + REPLY_ROOM).min(engine.context())))
    }

    /// Whether its longest sequence has the memory to grow.
    pub fn can_go_on(&self) -> bool {
        self.can_hold(self.sequences().map(|it| it.prompt_tokens + it.generated_tokens).max().unwrap_or(0))
    }

    pub fn admit_what_fits(&mut self) {
        let longest = |job: &Job| job.requests.iter().flat_map(RequestGroup::prompts).map(<[u32]>::len).max();
        while self.waiting.front().is_some_and(|job| self.can_hold(longest(job).unwrap_or(0))) {
            self.admit_next();
        }
    }

    /// With no more memory to be had, the engine decides.
    pub fn admit_all(&mut self) {
        while !self.waiting.is_empty() {
            self.admit_next();
        }
    }

    fn admit_next(&mut self) {
        let Some(Job { id, requests, updates, place, .. }) = self.waiting.pop_front() else { return };
        self.last_used = Instant::now();
        let Some(requests) = requests else { return drop(updates.send(Update::Accepted { seed: 0 })) };
        let start = |prompt: &[u32]| Sequence {
            stopwatch: Stopwatch::start(),
            prompt_tokens: prompt.len(),
            generated_tokens: 0,
        };
        let sequences: BTreeMap<_, _> = requests.prompts().map(start).enumerate().collect();
        let seed = match self.driver.submit(id, requests) {
            Ok(seed) => seed,
            Err(error) => return drop(updates.send(Update::Failed(error.into()))),
        };
        self.metrics.accepted.inc_by(sequences.len() as u64);
        self.metrics.prompt_tokens.inc_by(sequences.values().map(|it| it.prompt_tokens as u64).sum());
        _ = updates.send(Update::Accepted { seed });
        self.running.insert(id, Running { updates, _place: place, sequences });
    }

    pub fn step(&mut self) -> Result<Vec<Delivery>, Failure> {
        let is_idle = self.driver.is_idle();
        #[cfg(test)]
        if !is_idle {
            self.gates.steps.enter().inspect_err(|_| self.driver.unload_after_failure())?;
        }
        let stats = |driver: &Driver| driver.engine().map(Engine::stats).unwrap_or_default();
        let before = stats(&self.driver);
        let deliveries = block_on(self.driver.step())?;
        if !is_idle {
            self.metrics.add_step(&before, &stats(&self.driver));
        }
        Ok(deliveries)
    }

    /// After a step that has failed. The jobs that still wait get a new engine.
    pub fn fail(&mut self, failure: &Failure) {
        tracing::warn!("the engine of {} failed, so the model is loaded again: {failure}", self.name());
        if self.hosted.is_required {
            self.load_unasked();
        } else {
            self.hosted.status.send_replace(Status::Unloaded);
        }
        self.metrics.reloads.inc();
        self.metrics.failed.inc_by(self.sequences().count() as u64);
        let message = format!("the engine failed ({failure}). Send the request again once /health gives 200");
        let error = ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "device_lost", message);
        for job in std::mem::take(&mut self.running).into_values() {
            _ = job.updates.send(Update::Failed(error.clone()));
        }
    }

    pub fn deliver(&mut self, Delivery { call, choice, event, is_last }: Delivery) {
        let Some(job) = self.running.get_mut(&call) else { return };
        let Some(sequence) = job.sequences.get_mut(&choice) else { return };
        let Some(outcome) = sequence.stopwatch.progress(event) else { return };
        match &outcome {
            Ok(Progress::Token(token)) => {
                sequence.generated_tokens += 1;
                self.metrics.generated_tokens.inc();
                if sequence.generated_tokens == 1 {
                    self.metrics.first_token_seconds.observe(token.elapsed.as_secs_f64());
                }
            }
            Ok(Progress::Finished(ending)) => {
                self.metrics.add_ending(ending, sequence.prompt_tokens, sequence.generated_tokens);
                job.sequences.remove(&choice);
            }
            Ok(_) => {}
            Err(_) => _ = self.metrics.failed.inc(),
        }
        let updates = job.updates.clone();
        // Before the client is told, so that its next request finds the place free.
        if is_last {
            self.running.remove(&call);
            self.last_used = Instant::now();
        }
        _ = updates
            .send(outcome.map_or_else(Update::Failed, |progress| Update::Progress { choice, progress }));
    }
}
