//! The thread that owns the engine.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::http::StatusCode;
use sconce::{Engine, EngineOptions, Event, Model, RequestGroup, RequestId};
use sconce_protocols::error::ApiError;
use sconce_protocols::progress::{Progress, Stopwatch, request_of};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};

use super::{Status, Update};
use crate::metrics::Metrics;

/// A driver that has just reset needs some seconds before it gives a device again.
const RELOAD_PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(10)];

/// How often an idle engine looks after its workers, and one without them tries again.
pub(super) const WORKER_INTERVAL: Duration = Duration::from_secs(1);

/// Runs before each phase, where it can stall or fail as a device does.
pub type Probe = Box<dyn FnMut(Phase) -> Result<(), String> + Send>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Load,
    Step,
}

pub(super) enum Command {
    Submit(Box<Job>),
    Cancel {
        job: u64,
    },
    /// The status has changed, or it is time to look after the workers.
    Wake,
}

pub(super) struct Job {
    pub id: u64,
    pub requests: RequestGroup,
    pub updates: mpsc::UnboundedSender<Update>,
    pub place: OwnedSemaphorePermit,
}

struct Sequence {
    job: u64,
    choice: usize,
    updates: mpsc::UnboundedSender<Update>,
    /// The job's place in the queue is free once its last sequence ends, read or not.
    _place: Arc<OwnedSemaphorePermit>,
    stopwatch: Stopwatch,
}

pub(super) struct Worker {
    model: Model,
    options: EngineOptions,
    inbox: mpsc::UnboundedReceiver<Command>,
    status: watch::Sender<Status>,
    metrics: Arc<Metrics>,
    probe: Probe,
    sequences: HashMap<RequestId, Sequence>,
}

impl Worker {
    pub fn new(
        model: Model,
        options: EngineOptions,
        inbox: mpsc::UnboundedReceiver<Command>,
        status: watch::Sender<Status>,
        metrics: Arc<Metrics>,
        probe: Probe,
    ) -> Self {
        Self { model, options, inbox, status, metrics, probe, sequences: HashMap::new() }
    }

    pub fn run(mut self) {
        let mut pauses: &[Duration] = &[];
        while !self.should_stop() {
            let engine = match self.load(if self.options.workers.is_empty() { pauses } else { &[] }) {
                Ok(engine) => engine,
                // Workers come back, so the server waits for them.
                Err(cause) if self.options.skip_missing_workers && !pauses.is_empty() => {
                    self.publish(Status::Waiting { cause });
                    thread::sleep(WORKER_INTERVAL);
                    continue;
                }
                Err(cause) => return self.publish(Status::Broken { cause }),
            };
            self.metrics.observe(&engine.stats());
            self.publish(Status::Ready { device: engine.device(), context: engine.context() });
            let Err(cause) = without_panic(|| self.serve(engine)) else { return };

            tracing::warn!("the engine failed, so the model is loaded again: {cause}");
            self.publish(Status::Loading);
            self.metrics.reloads.inc();
            self.metrics.observe_no_engine();
            self.metrics.failed.inc_by(self.sequences.len() as u64);
            let message =
                format!("the engine failed ({cause}). Send the request again once /health gives 200");
            let error = ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "device_lost", message);
            for (_, sequence) in self.sequences.drain() {
                let _ = sequence.updates.send(Update::Failed(error.clone()));
            }
            pauses = &RELOAD_PAUSES;
            self.options.skip_missing_workers = !self.options.workers.is_empty();
        }
    }

    /// Tries once more after each pause.
    fn load(&mut self, pauses: &[Duration]) -> Result<Engine, String> {
        let loaded = without_panic(|| {
            (self.probe)(Phase::Load)?;
            pollster::block_on(Engine::new(&self.model, &self.options)).map_err(|error| error.to_string())
        });
        match (loaded, pauses) {
            (Err(cause), [pause, later @ ..]) if !self.should_stop() => {
                tracing::warn!("the model did not load, and is tried again in {pause:?}: {cause}");
                thread::sleep(*pause);
                self.load(later)
            }
            (loaded, _) => loaded,
        }
    }

    fn should_stop(&self) -> bool {
        self.inbox.is_closed() || matches!(*self.status.borrow(), Status::Stopped)
    }

    fn publish(&self, next: Status) {
        self.status.send_modify(|status| {
            if !matches!(status, Status::Stopped) {
                *status = next;
            }
        });
    }

    /// Fails if the device does, or the model's file.
    fn serve(&mut self, mut engine: Engine) -> Result<(), String> {
        let mut preemptions = 0;
        while !self.should_stop() {
            let awaited = if engine.is_idle() { self.inbox.blocking_recv() } else { None };
            // Only those that are here now, so that a flood of requests cannot hold up the running ones.
            let waiting: Vec<_> = (0..self.inbox.len()).map_while(|_| self.inbox.try_recv().ok()).collect();
            for command in awaited.into_iter().chain(waiting) {
                match command {
                    Command::Submit(job) => self.submit(&mut engine, *job),
                    Command::Cancel { job } => self.cancel(&mut engine, job),
                    Command::Wake => {}
                }
            }
            self.metrics.observe(&engine.stats());
            if !engine.is_idle() {
                (self.probe)(Phase::Step)?;
            }
            let events = pollster::block_on(engine.step()).map_err(|error| error.to_string())?;
            let stats = engine.stats();
            self.metrics.observe(&stats);
            self.metrics.preemptions.inc_by(stats.preemptions - preemptions);
            preemptions = stats.preemptions;
            events.into_iter().for_each(|event| self.deliver(event));
        }
        Ok(())
    }

    fn submit(&mut self, engine: &mut Engine, job: Job) {
        let prompt_tokens: usize = job.requests.prompts().map(<[u32]>::len).sum();
        let tickets = match engine.submit_group(job.requests) {
            Ok(tickets) => tickets,
            Err(error) => return drop(job.updates.send(Update::Failed(error.into()))),
        };
        self.metrics.accepted.inc_by(tickets.len() as u64);
        self.metrics.prompt_tokens.inc_by(prompt_tokens as u64);
        let place = Arc::new(job.place);
        for (choice, ticket) in tickets.iter().enumerate() {
            let (updates, _place, stopwatch) = (job.updates.clone(), place.clone(), Stopwatch::start());
            self.sequences.insert(ticket.id, Sequence { job: job.id, choice, updates, _place, stopwatch });
        }
        let _ = job.updates.send(Update::Accepted { seed: tickets.first().map_or(0, |ticket| ticket.seed) });
    }

    fn cancel(&mut self, engine: &mut Engine, job: u64) {
        for (request, _) in self.sequences.extract_if(|_, sequence| sequence.job == job) {
            engine.cancel(request);
            self.metrics.cancelled.inc();
        }
    }

    fn deliver(&mut self, event: Event) {
        let Some(request) = request_of(&event) else { return };
        let Some(Sequence { choice, updates, stopwatch, .. }) = self.sequences.get_mut(&request) else {
            return;
        };
        let (choice, updates, had_token) = (*choice, updates.clone(), stopwatch.first_token.is_some());
        let Some(outcome) = stopwatch.progress(event) else { return };
        match &outcome {
            Ok(Progress::Token(_)) => {
                self.metrics.generated_tokens.inc();
                if !had_token {
                    self.metrics.first_token_seconds.observe(stopwatch.accepted.elapsed().as_secs_f64());
                }
            }
            Ok(Progress::Finished(ending)) => {
                self.metrics.finished.inc();
                self.metrics.cached_tokens.inc_by(ending.cached_tokens as u64);
            }
            Ok(_) => {}
            Err(_) => _ = self.metrics.failed.inc(),
        }
        // Before the client hears of it, so that its next request finds the place free.
        if matches!(outcome, Ok(Progress::Finished(_)) | Err(_)) {
            self.sequences.remove(&request);
        }
        let _ = updates
            .send(outcome.map_or_else(Update::Failed, |progress| Update::Progress { choice, progress }));
    }
}

/// Some drivers' failures reach us as panics. The engine is dropped either way, so no broken state is used.
fn without_panic<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("the engine panicked; the log says where".into()))
}
