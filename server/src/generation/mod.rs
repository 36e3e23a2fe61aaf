//! The one way from requests to replies, which every protocol takes.

mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, thread};

use sconce::{Model, RequestGroup};
use sconce_protocols::error::{ApiError, Result};
use sconce_protocols::progress::Progress;
use sconce_protocols::reply::Reply;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use self::worker::{Channels, Command, Job, Worker};
use crate::ServerOptions;
use crate::intake::{queue_full, semaphore};
use crate::metrics::Metrics;

#[derive(Clone)]
enum Status {
    Loading,
    Ready {
        device: String,
        context: usize,
    },
    /// For enough workers to load the model again.
    Waiting {
        cause: String,
    },
    Broken {
        cause: String,
    },
    Stopped,
}

/// What the engine's thread tells a [`Generation`].
enum Update {
    Accepted { seed: u64 },
    Progress { choice: usize, progress: Progress },
    Failed(ApiError),
}

/// The async side of the engine's thread.
pub struct Generator {
    commands: mpsc::UnboundedSender<Command>,
    status: watch::Sender<Status>,
    /// One for each request that runs or waits.
    places: Arc<Semaphore>,
    max_queue: usize,
    jobs: AtomicU64,
}

impl Generator {
    pub fn start(model: &Model, options: &ServerOptions, metrics: Arc<Metrics>) -> io::Result<Self> {
        let (commands, inbox) = mpsc::unbounded_channel();
        let status = watch::Sender::new(Status::Loading);
        let mut engine = options.engine.clone();
        engine.share_time = true;
        let model = model.clone();
        let channels = Channels {
            inbox,
            status: status.clone(),
            metrics,
            #[cfg(test)]
            gates: options.gates.clone(),
        };
        // As much as the main thread has, where the other commands run the engine.
        thread::Builder::new()
            .name("engine".into())
            .stack_size(8 << 20)
            .spawn(|| Worker::new(model, engine, channels).run())?;
        if !options.engine.workers.is_empty() {
            let commands = commands.downgrade();
            thread::Builder::new().name("workers".into()).spawn(move || {
                while commands.upgrade().is_some_and(|commands| commands.send(Command::Wake).is_ok()) {
                    thread::sleep(worker::WORKER_INTERVAL);
                }
            })?;
        }
        let places = semaphore(options.engine.sequences.saturating_add(options.max_queue));
        Ok(Self { commands, status, places, max_queue: options.max_queue, jobs: AtomicU64::new(0) })
    }

    /// The device's name, or why requests cannot run now.
    pub fn device(&self) -> Result<String> {
        match &*self.status.borrow() {
            Status::Ready { device, .. } => Ok(device.clone()),
            Status::Loading => {
                Err(ApiError::unavailable("the model is loading. Try again once /health gives 200"))
            }
            Status::Waiting { cause } => {
                Err(ApiError::unavailable(format!("the server is waiting for its workers: {cause}")))
            }
            Status::Broken { cause } => Err(ApiError::unavailable(cause)),
            Status::Stopped => Err(stopped()),
        }
    }

    /// The engine's context, once it is loaded.
    pub fn context(&self) -> Option<usize> {
        match *self.status.borrow() {
            Status::Ready { context, .. } => Some(context),
            _ => None,
        }
    }

    pub async fn loaded(&self) -> Result<String, String> {
        self.wait_for(|status| !matches!(status, Status::Loading)).await;
        self.device().map_err(|error| error.message)
    }

    /// Resolves if the model cannot be loaded, with the cause.
    pub async fn broken(&self) -> String {
        self.wait_for(|status| matches!(status, Status::Broken { .. })).await;
        self.device().err().map(|error| error.message).unwrap_or_default()
    }

    async fn wait_for(&self, condition: impl FnMut(&Status) -> bool) {
        // It fails only without a sender, and `self` has one.
        let _ = self.status.subscribe().wait_for(condition).await;
    }

    /// Fails every request at once, and resolves when the device has been released.
    pub fn stop(&self) -> impl Future<Output = ()> {
        self.status.send_replace(Status::Stopped);
        let _ = self.commands.send(Command::Wake);
        self.commands.closed()
    }

    /// Takes a place in the queue, for [`Self::submit`].
    pub fn reserve(&self) -> Result<OwnedSemaphorePermit> {
        self.device()?;
        self.places.clone().try_acquire_owned().map_err(|_| queue_full(self.max_queue))
    }

    /// Queues one HTTP request's sequences.
    pub fn submit(&self, place: OwnedSemaphorePermit, requests: RequestGroup) -> Result<Generation> {
        self.device()?;
        let replies = requests.prompts().map(|prompt| Reply::new(prompt.len())).collect();
        let (sender, updates) = mpsc::unbounded_channel();
        let id = self.jobs.fetch_add(1, Ordering::Relaxed);
        let job = Job { id, requests, updates: sender, place };
        self.commands.send(Command::Submit(Box::new(job))).map_err(|_| stopped())?;
        Ok(Generation {
            id,
            replies,
            updates,
            commands: self.commands.clone(),
            status: self.status.subscribe(),
        })
    }
}

fn stopped() -> ApiError {
    ApiError::unavailable("the server is stopping. Send the request again once it is back")
}

/// One HTTP request's replies as they grow. Dropping it cancels them.
pub struct Generation {
    id: u64,
    pub replies: Vec<Reply>,
    /// The engine never waits for a reader. What can pile up here is bounded by the context.
    updates: mpsc::UnboundedReceiver<Update>,
    commands: mpsc::UnboundedSender<Command>,
    status: watch::Receiver<Status>,
}

/// What has just been added to [`Generation::replies`].
pub enum Step {
    Accepted,
    Token { choice: usize },
    Finished { choice: usize },
}

impl Generation {
    pub fn is_complete(&self) -> bool {
        self.replies.iter().all(Reply::is_finished)
    }

    /// The first step is `Accepted`. Abandoning the wait loses nothing.
    pub async fn next(&mut self) -> Result<Step> {
        loop {
            let update = tokio::select! {
                biased;
                update = self.updates.recv() => update,
                _ = self.status.wait_for(|status| matches!(status, Status::Stopped)) => None,
            };
            match update.ok_or_else(stopped)? {
                Update::Failed(error) => return Err(error),
                Update::Accepted { seed } => {
                    self.replies.iter_mut().for_each(|reply| reply.seed = seed);
                    return Ok(Step::Accepted);
                }
                Update::Progress { choice, progress } => {
                    let step = match progress {
                        Progress::Token(_) => Some(Step::Token { choice }),
                        Progress::Finished(_) => Some(Step::Finished { choice }),
                        Progress::PromptToken(_) | Progress::Embedding(_) | Progress::Score(_) => None,
                    };
                    self.replies[choice].add(progress);
                    if let Some(step) = step {
                        return Ok(step);
                    }
                }
            }
        }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if !self.is_complete() {
            let _ = self.commands.send(Command::Cancel { job: self.id });
        }
    }
}
