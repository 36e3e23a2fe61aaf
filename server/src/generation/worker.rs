//! The thread that owns the engine.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::http::StatusCode;
use pollster::block_on;
use sconce::{EngineOptions, Model, RequestGroup};
use sconce_protocols::driver::{Delivery, Driver, Failure};
use sconce_protocols::error::ApiError;
use sconce_protocols::progress::{Progress, Stopwatch};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};

use super::{Status, Update};
use crate::metrics::Metrics;
#[cfg(test)]
use crate::tests::Gates;

/// How often an idle engine looks after its workers, and one without them tries again.
pub(super) const WORKER_INTERVAL: Duration = Duration::from_secs(1);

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

/// A job that the engine has.
struct Running {
    updates: mpsc::UnboundedSender<Update>,
    /// Its place in the queue is free once its last sequence ends, read or not.
    _place: OwnedSemaphorePermit,
    /// For each choice.
    stopwatches: Vec<Stopwatch>,
}

/// What the thread starts with.
pub(super) struct Channels {
    pub inbox: mpsc::UnboundedReceiver<Command>,
    pub status: watch::Sender<Status>,
    pub metrics: Arc<Metrics>,
    #[cfg(test)]
    pub gates: Gates,
}

pub(super) struct Worker {
    driver: Driver,
    has_workers: bool,
    channels: Channels,
    jobs: HashMap<u64, Running>,
}

impl Worker {
    pub fn new(model: Model, options: EngineOptions, channels: Channels) -> Self {
        let has_workers = !options.workers.is_empty();
        Self { driver: Driver::new(model, options), has_workers, channels, jobs: HashMap::new() }
    }

    pub fn run(mut self) {
        let mut has_served = false;
        while !self.should_stop() {
            let status = match self.load() {
                Ok(ready) => ready,
                Err(failure) => {
                    match self.driver.pause_after(&failure) {
                        Some(pause) => thread::sleep(pause),
                        // Workers come back, so the server waits for them.
                        None if self.has_workers && has_served => {
                            self.publish(Status::Waiting { cause: failure.to_string() });
                            thread::sleep(WORKER_INTERVAL);
                        }
                        None => return self.publish(Status::Broken { cause: failure.to_string() }),
                    }
                    continue;
                }
            };
            self.observe();
            self.publish(status);
            has_served = true;
            self.serve();
        }
    }

    fn load(&mut self) -> Result<Status, Failure> {
        #[cfg(test)]
        self.channels.gates.loads.enter()?;
        let engine = block_on(self.driver.load())?;
        Ok(Status::Ready { device: engine.device(), context: engine.context() })
    }

    fn should_stop(&self) -> bool {
        self.channels.inbox.is_closed() || matches!(*self.channels.status.borrow(), Status::Stopped)
    }

    fn publish(&self, next: Status) {
        self.channels.status.send_modify(|status| {
            if !matches!(status, Status::Stopped) {
                *status = next;
            }
        });
    }

    /// Gives the engine's count of pre-emptions.
    fn observe(&self) -> u64 {
        let stats = self.driver.engine().map(|engine| engine.stats()).unwrap_or_default();
        self.channels.metrics.observe(&stats);
        stats.preemptions
    }

    /// Until the server stops, or the device or the model's file fails.
    fn serve(&mut self) {
        while !self.should_stop() {
            let inbox = &mut self.channels.inbox;
            let awaited = if self.driver.is_idle() { inbox.blocking_recv() } else { None };
            // Only those that are here now, so that a flood of requests cannot hold up the running ones.
            let waiting: Vec<_> = (0..inbox.len()).map_while(|_| inbox.try_recv().ok()).collect();
            for command in awaited.into_iter().chain(waiting) {
                match command {
                    Command::Submit(job) => self.submit(*job),
                    Command::Cancel { job } => {
                        self.jobs.remove(&job);
                        self.channels.metrics.cancelled.inc_by(self.driver.cancel(job) as u64);
                    }
                    Command::Wake => {}
                }
            }
            let preemptions = self.observe();
            let requests = self.driver.requests();
            let deliveries = match self.step() {
                Ok(deliveries) => deliveries,
                Err(failure) => return self.fail(&failure, requests),
            };
            self.channels.metrics.preemptions.inc_by(self.observe() - preemptions);
            deliveries.into_iter().for_each(|delivery| self.deliver(delivery));
        }
    }

    fn step(&mut self) -> Result<Vec<Delivery>, Failure> {
        #[cfg(test)]
        if !self.driver.is_idle() {
            self.channels.gates.steps.enter().inspect_err(|_| self.driver.unload_after_failure())?;
        }
        block_on(self.driver.step())
    }

    fn fail(&mut self, failure: &Failure, requests: usize) {
        tracing::warn!("the engine failed, so the model is loaded again: {failure}");
        self.publish(Status::Loading);
        self.observe();
        self.channels.metrics.reloads.inc();
        self.channels.metrics.failed.inc_by(requests as u64);
        let message = format!("the engine failed ({failure}). Send the request again once /health gives 200");
        let error = ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "device_lost", message);
        for (_, job) in self.jobs.drain() {
            _ = job.updates.send(Update::Failed(error.clone()));
        }
    }

    fn submit(&mut self, Job { id, requests, updates, place }: Job) {
        let count = requests.prompts().len();
        let prompt_tokens: usize = requests.prompts().map(<[u32]>::len).sum();
        let seed = match self.driver.submit(id, requests) {
            Ok(seed) => seed,
            Err(error) => return drop(updates.send(Update::Failed(error.into()))),
        };
        self.channels.metrics.accepted.inc_by(count as u64);
        self.channels.metrics.prompt_tokens.inc_by(prompt_tokens as u64);
        _ = updates.send(Update::Accepted { seed });
        let stopwatches = (0..count).map(|_| Stopwatch::start()).collect();
        self.jobs.insert(id, Running { updates, _place: place, stopwatches });
    }

    fn deliver(&mut self, Delivery { call, choice, event, is_last }: Delivery) {
        let Some(job) = self.jobs.get_mut(&call) else { return };
        let metrics = &self.channels.metrics;
        let stopwatch = &mut job.stopwatches[choice];
        let had_token = stopwatch.first_token.is_some();
        let Some(outcome) = stopwatch.progress(event) else { return };
        match &outcome {
            Ok(Progress::Token(_)) => {
                metrics.generated_tokens.inc();
                if !had_token {
                    metrics.first_token_seconds.observe(stopwatch.accepted.elapsed().as_secs_f64());
                }
            }
            Ok(Progress::Finished(ending)) => {
                metrics.finished.inc();
                metrics.cached_tokens.inc_by(ending.cached_tokens as u64);
            }
            Ok(_) => {}
            Err(_) => _ = metrics.failed.inc(),
        }
        let updates = job.updates.clone();
        // Before the client is told, so that its next request finds the place free.
        if is_last {
            self.jobs.remove(&call);
        }
        _ = updates
            .send(outcome.map_or_else(Update::Failed, |progress| Update::Progress { choice, progress }));
    }
}
