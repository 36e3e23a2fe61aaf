//! The one way from requests to replies, which every protocol takes.

mod host;
mod resident;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::SystemTime;
use std::{io, thread};

use sconce::RequestGroup;
use sconce_protocols::error::{ApiError, Result};
use sconce_protocols::progress::Progress;
use sconce_protocols::reply::Reply;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, watch};

use self::host::Host;
use crate::access_log::Record;
use crate::intake::queue_full;
use crate::metrics::Metrics;
use crate::models::Hosted;
use crate::{KeepAlive, ServerOptions};

/// Only a [required](Hosted::is_required) model has the last three.
#[derive(Clone)]
pub enum Status {
    /// A request loads it.
    Unloaded,
    Ready {
        device: String,
        context: usize,
    },
    Loading,
    /// For enough workers to load the model again.
    Waiting {
        cause: String,
    },
    Broken {
        cause: String,
    },
}

/// What a loaded model holds and does.
#[derive(Clone)]
pub struct Usage {
    pub bytes: u64,
    pub gpu_bytes: u64,
    /// Unless it is used before.
    pub expires: Option<SystemTime>,
    /// For each sequence that runs, the tokens of its prompt and of its reply.
    pub slots: Vec<[usize; 2]>,
}

enum Command {
    Submit(Arc<Hosted>, Box<Job>),
    Cancel { model: u64, job: u64 },
    Stop,
}

/// What one HTTP request asks of a model.
struct Job {
    /// Earlier ones have lower numbers.
    id: u64,
    /// Without any, it only loads the model.
    requests: Option<RequestGroup>,
    keep_alive: Option<KeepAlive>,
    updates: UnboundedSender<Update>,
    place: OwnedSemaphorePermit,
}

/// What the engines' thread tells a [`Generation`].
enum Update {
    Accepted { seed: u64 },
    Progress { choice: usize, progress: Progress },
    Failed(ApiError),
}

/// The async side of the engines' thread.
pub struct Generator {
    commands: mpsc::Sender<Command>,
    required: Option<Arc<Hosted>>,
    is_stopped: watch::Sender<bool>,
    /// It closes when the thread has ended.
    lifeline: watch::Sender<()>,
    max_queue: usize,
    jobs: AtomicU64,
}

impl Generator {
    pub fn start(
        required: Option<Arc<Hosted>>,
        options: &ServerOptions,
        metrics: Arc<Metrics>,
    ) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let (lifeline, held) = watch::channel(());
        let first = required.clone();
        let own = options.clone();
        // As much as the main thread has, where the other commands run the engine.
        thread::Builder::new().name("engines".into()).stack_size(8 << 20).spawn(move || {
            Host::new(own, metrics, first).run(&inbox);
            drop(held);
        })?;
        Ok(Self {
            commands,
            required,
            is_stopped: watch::Sender::new(false),
            lifeline,
            max_queue: options.max_queue,
            jobs: AtomicU64::new(0),
        })
    }

    /// The required model's device, or why requests cannot run now.
    pub fn health(&self) -> Result<String> {
        if *self.is_stopped.borrow() || self.lifeline.is_closed() {
            return Err(stopped());
        }
        match self.required.as_ref().map_or(Status::Unloaded, |hosted| hosted.status.borrow().clone()) {
            Status::Unloaded => Ok(String::new()),
            Status::Ready { device, .. } => Ok(device),
            Status::Loading => {
                Err(ApiError::unavailable("the model is loading. Try again once /health gives 200"))
            }
            Status::Waiting { cause } => {
                Err(ApiError::unavailable(format!("the server is waiting for its workers: {cause}")))
            }
            Status::Broken { cause } => Err(ApiError::unavailable(cause)),
        }
    }

    pub async fn loaded(&self) -> Result<String, String> {
        if let Some(hosted) = &self.required {
            let mut status = hosted.status.subscribe();
            tokio::select! {
                _ = status.wait_for(|status| !matches!(status, Status::Loading)) => {}
                () = self.lifeline.closed() => {}
            }
        }
        self.health().map_err(|error| error.message)
    }

    /// Resolves if the required model cannot be loaded, with the cause.
    pub async fn broken(&self) -> String {
        let cannot_load = async {
            let Some(hosted) = &self.required else { return std::future::pending().await };
            _ = hosted.status.subscribe().wait_for(|status| matches!(status, Status::Broken { .. })).await;
        };
        tokio::select! {
            () = cannot_load => self.health().err().map(|error| error.message).unwrap_or_default(),
            () = self.lifeline.closed() => "the engines' thread has ended; the log says why".into(),
        }
    }

    /// Fails every request at once, and resolves when the devices have been released.
    pub fn stop(&self) -> impl Future<Output = ()> {
        self.is_stopped.send_replace(true);
        _ = self.commands.send(Command::Stop);
        self.lifeline.closed()
    }

    #[cfg(test)]
    pub fn submitted(&self) -> u64 {
        self.jobs.load(Relaxed)
    }

    /// Takes a place in the model's queue, for [`Self::submit`].
    pub fn reserve(&self, hosted: &Hosted) -> Result<OwnedSemaphorePermit> {
        self.health()?;
        hosted.places.clone().try_acquire_owned().map_err(|_| queue_full(self.max_queue))
    }

    /// Queues one HTTP request's sequences. Without any, it is accepted once the model is loaded, or with a `keep_alive`
    /// of 0, once that is sure to unload.
    pub fn submit(
        &self,
        hosted: Arc<Hosted>,
        place: OwnedSemaphorePermit,
        requests: Option<RequestGroup>,
        keep_alive: Option<KeepAlive>,
        record: Arc<Record>,
    ) -> Result<Generation> {
        self.health()?;
        let prompts = requests.iter().flat_map(RequestGroup::prompts);
        let replies: Vec<_> = prompts.map(|prompt| Reply::new(prompt.len())).collect();
        record.prompt_tokens.store(replies.iter().map(|reply| reply.prompt_tokens).sum(), Relaxed);
        let (sender, updates) = unbounded_channel();
        let id = self.jobs.fetch_add(1, Relaxed);
        let model = hosted.id;
        let job = Job { id, requests, keep_alive, updates: sender, place };
        self.commands.send(Command::Submit(hosted, Box::new(job))).map_err(|_| stopped())?;
        let commands = self.commands.clone();
        Ok(Generation {
            id,
            model,
            replies,
            updates,
            commands,
            is_stopped: self.is_stopped.subscribe(),
            record,
        })
    }
}

fn stopped() -> ApiError {
    ApiError::unavailable("the server is stopping. Send the request again once it is back")
}

/// One HTTP request's replies as they grow. Dropping it cancels them.
pub struct Generation {
    id: u64,
    model: u64,
    pub replies: Vec<Reply>,
    /// The engine never waits for a reader. What can pile up here is bounded by the context.
    updates: UnboundedReceiver<Update>,
    commands: mpsc::Sender<Command>,
    is_stopped: watch::Receiver<bool>,
    record: Arc<Record>,
}

/// What has just been added to [`Generation::replies`].
pub enum Step {
    Accepted,
    Prompt { choice: usize },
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
                _ = self.is_stopped.wait_for(|&is_stopped| is_stopped) => None,
            };
            match update.unwrap_or_else(|| Update::Failed(stopped())) {
                Update::Failed(error) => {
                    _ = self.record.error.set(error.code);
                    return Err(error);
                }
                Update::Accepted { seed } => {
                    self.replies.iter_mut().for_each(|reply| reply.seed = seed);
                    return Ok(Step::Accepted);
                }
                Update::Progress { choice, progress } => {
                    let step = match &progress {
                        Progress::Prompt(_) => Some(Step::Prompt { choice }),
                        Progress::Token(_) => {
                            self.record.generated_tokens.fetch_add(1, Relaxed);
                            Some(Step::Token { choice })
                        }
                        Progress::Finished(ending) => {
                            self.record.cached_tokens.fetch_add(ending.cached_tokens, Relaxed);
                            Some(Step::Finished { choice })
                        }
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
            let _ = self.commands.send(Command::Cancel { model: self.model, job: self.id });
        }
    }
}
