//! Steps an engine for a front end's calls, and loads it again after its device has failed.
//!
//! A failure ends every call and drops the engine. The next load may find the device still resetting, so it is tried
//! again after each of `RELOAD_PAUSES`, and goes on without workers that are missing. The caller does the waiting, as
//! a thread and a browser wait differently.

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use sconce::{Engine, EngineOptions, ErrorKind, Event, Model, RequestGroup, RequestId, Runtime};

const RELOAD_PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(10)];

/// Why an engine did not load, or cannot go on.
#[derive(Debug, Clone)]
pub enum Failure {
    Engine(sconce::Error),
    /// Some drivers' failures reach us this way.
    Panic(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engine(error) => error.fmt(f),
            Self::Panic(cause) => write!(f, "the engine panicked ({cause}). Report it"),
        }
    }
}

/// An event, and whose it is.
pub struct Delivery {
    pub call: u64,
    /// Which of the call's requests.
    pub choice: usize,
    pub event: Event,
    /// Whether the call gets no more: all its requests have finished, or this one has failed.
    pub is_last: bool,
}

pub struct Driver {
    model: Model,
    options: EngineOptions,
    /// Absent before it loads, and after a failure.
    engine: Option<Engine>,
    /// The call and the choice of each request that has not ended.
    owners: HashMap<RequestId, (u64, usize)>,
    /// How many of those each call has.
    open: HashMap<u64, usize>,
    /// Those that are left for the next load.
    pauses: &'static [Duration],
}

impl Driver {
    pub fn new(model: Model, options: EngineOptions) -> Self {
        Self { model, options, engine: None, owners: HashMap::new(), open: HashMap::new(), pauses: &[] }
    }

    pub fn engine(&self) -> Option<&Engine> {
        self.engine.as_ref()
    }

    /// Puts the model on its device, unless it is there. If that fails, ask [`Self::pause_after`].
    pub async fn load(&mut self) -> Result<&Engine, Failure> {
        let engine = match self.engine.take() {
            Some(engine) => engine,
            None => self.loading(&Runtime::new()).await?,
        };
        Ok(self.install(engine))
    }

    /// A load for [`Self::install`], during which the caller may step other engines of the runtime.
    pub fn loading(&self, runtime: &Runtime) -> impl Future<Output = Result<Engine, Failure>> + use<> {
        let runtime = runtime.clone();
        let model = self.model.clone();
        let options = self.options.clone();
        async move { without_panic(Engine::with_runtime(&runtime, &model, &options)).await }
    }

    /// Whether the model could load beside the runtime's other engines. Any other obstacle is for the load to report.
    pub async fn has_room(&self, runtime: &Runtime) -> bool {
        without_panic(runtime.has_room(&self.model, &self.options)).await.unwrap_or(true)
    }

    pub fn install(&mut self, engine: Engine) -> &Engine {
        self.pauses = &[];
        self.engine.insert(engine)
    }

    /// Frees the memory of an engine that has no calls.
    pub fn unload(&mut self) {
        self.engine = None;
    }

    /// How long to wait before loading again, unless it is time to give up.
    pub fn pause_after(&mut self, failure: &Failure) -> Option<Duration> {
        let may_pass = match failure {
            Failure::Engine(error) => matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory),
            Failure::Panic(_) => true,
        };
        let pause = *self.pauses.split_off_first().filter(|_| may_pass)?;
        tracing::warn!("the model did not load, and is tried again in {pause:?}: {failure}");
        Some(pause)
    }

    /// Queues a call's requests on a loaded engine, and gives their seed. The caller numbers its calls.
    pub fn submit(&mut self, call: u64, requests: RequestGroup) -> sconce::Result<u64> {
        let tickets = self.engine.as_mut().expect("it is loaded first").submit_group(requests)?;
        self.owners.extend(tickets.iter().enumerate().map(|(choice, ticket)| (ticket.id, (call, choice))));
        self.open.insert(call, tickets.len());
        Ok(tickets[0].seed)
    }

    /// Ends a call, which gets nothing more. Gives how many of its requests had not ended.
    pub fn cancel(&mut self, call: u64) -> usize {
        let (Some(count), Some(engine)) = (self.open.remove(&call), &mut self.engine) else { return 0 };
        self.owners.extract_if(|_, (own, _)| *own == call).for_each(|(request, _)| engine.cancel(request));
        count
    }

    pub fn is_idle(&self) -> bool {
        self.engine.as_ref().is_none_or(Engine::is_idle)
    }

    /// Runs one batch. A failure has ended every call.
    pub async fn step(&mut self) -> Result<Vec<Delivery>, Failure> {
        let Some(engine) = &mut self.engine else { return Ok(vec![]) };
        let events = without_panic(engine.step()).await.inspect_err(|_| self.unload_after_failure())?;
        Ok(events.into_iter().filter_map(|event| self.deliver(event)).collect())
    }

    pub fn unload_after_failure(&mut self) {
        // A device that has failed may panic as it is dropped too.
        let engine = self.engine.take();
        _ = catch_unwind(AssertUnwindSafe(|| drop(engine)));
        self.owners.clear();
        self.open.clear();
        self.options.skip_missing_workers = !self.options.workers.is_empty();
        // A worker that is missing has been waited for already.
        self.pauses = if self.options.workers.is_empty() { &RELOAD_PAUSES } else { &[] };
    }

    fn deliver(&mut self, event: Event) -> Option<Delivery> {
        let &(call, choice) = self.owners.get(&event.request())?;
        match event {
            Event::Failed { .. } => _ = self.cancel(call),
            Event::Finished { request, .. } => {
                self.owners.remove(&request);
                let left = self.open.remove(&call)? - 1;
                self.open.extend((left > 0).then_some((call, left)));
            }
            _ => {}
        }
        Some(Delivery { call, choice, event, is_last: !self.open.contains_key(&call) })
    }
}

/// The engine is dropped after a panic, so no broken state is used.
async fn without_panic<T>(work: impl Future<Output = sconce::Result<T>>) -> Result<T, Failure> {
    let mut work = pin!(work);
    poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context))) {
        Ok(polled) => polled.map_err(Failure::Engine),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Poll::Ready(Err(Failure::Panic(cause.unwrap_or("the log says where").into())))
        }
    })
    .await
}
