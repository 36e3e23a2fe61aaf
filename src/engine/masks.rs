//! Computes a grammar's masks beside the engine, so that a slow one holds up only its own replies.
//!
//! Each group has one thread: it then takes one core at most, and never waits behind another group's grammar. wasm
//! has no threads, so there a mask is computed when it is asked for.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use web_time::Instant;

use crate::error::{Result, error};
use crate::text::{Grammar, Mask};

type Job = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first job, and ends with the last clone.
#[derive(Clone)]
pub(super) struct MaskThread {
    start: Arc<Mutex<Grammar>>,
    first: Rc<Mask>,
    jobs: Rc<OnceCell<Result<Sender<Job>>>>,
}

/// One reply's masks.
pub(super) struct Masks {
    thread: MaskThread,
    /// Its own copy, from its first token on.
    grammar: Arc<Mutex<Option<Grammar>>>,
    awaited: Option<Receiver<Result<Option<Mask>>>>,
    /// Whether that has missed a deadline.
    is_late: bool,
    latest: Result<Option<Rc<Mask>>>,
}

impl MaskThread {
    /// `first` is what the grammar allows at its start.
    pub fn new(grammar: Grammar, first: Mask) -> Self {
        Self { start: Arc::new(Mutex::new(grammar)), first: Rc::new(first), jobs: Rc::default() }
    }

    pub fn follow(&self) -> Masks {
        Masks {
            thread: self.clone(),
            grammar: Arc::default(),
            awaited: None,
            is_late: false,
            latest: Ok(Some(self.first.clone())),
        }
    }

    fn run(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        if cfg!(target_family = "wasm") {
            job();
        } else {
            // If the thread has panicked, whoever waits for the job finds it gone.
            _ = self.jobs.get_or_init(spawn).clone()?.send(Box::new(job));
        }
        Ok(())
    }
}

fn spawn() -> Result<Sender<Job>> {
    let (jobs, inbox) = mpsc::channel::<Job>();
    let engine = thread::current();
    let serve = move || {
        for job in inbox {
            job();
            // It parks when every sequence waits for a mask.
            engine.unpark();
        }
    };
    Grammar::thread().spawn(serve).map_err(Grammar::no_thread)?;
    Ok(jobs)
}

impl Masks {
    /// Begins on the mask that follows `token`.
    pub fn advance(&mut self, token: u32) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        let start = self.thread.start.clone();
        let own = Arc::downgrade(&self.grammar);
        self.thread.run(move || {
            // The reply may have been cancelled meanwhile.
            let Some(own) = own.upgrade() else { return };
            let mut own = lock(&own);
            let grammar = own.get_or_insert_with(|| lock(&start).fork());
            _ = sender.send(grammar.accept(token).and_then(|()| grammar.allowed()));
        })?;
        self.awaited = Some(receiver);
        self.is_late = false;
        Ok(())
    }

    /// Tells whether the mask is ready by the `deadline`. One that has missed a deadline is not waited for again.
    pub fn wait(&mut self, deadline: Instant) -> bool {
        let Some(awaited) = &self.awaited else { return true };
        // The first try reads no clock, which the standard library lacks on wasm.
        let patience =
            || if self.is_late { Duration::ZERO } else { deadline.saturating_duration_since(Instant::now()) };
        self.latest = match awaited.try_recv().or_else(|_| awaited.recv_timeout(patience())) {
            Ok(mask) => mask.map(|mask| mask.map(Rc::new)),
            Err(RecvTimeoutError::Timeout) => {
                self.is_late = true;
                return false;
            }
            Err(RecvTimeoutError::Disconnected) => {
                Err(error!(Unsupported, "the constraint's parser panicked; the log says where. Simplify it"))
            }
        };
        self.awaited = None;
        true
    }

    /// What may come next, once [`Self::wait`] has said that it is ready.
    pub fn allowed(&self) -> Result<Option<&Mask>> {
        assert!(self.awaited.is_none(), "a sequence sits out until its mask is ready");
        self.latest.as_ref().map(Option::as_deref).map_err(Clone::clone)
    }

    /// Holds up the group's masks until the sender sends or is dropped.
    #[cfg(test)]
    pub fn stall(&self) -> Sender<()> {
        let (sender, receiver) = mpsc::channel();
        self.thread.run(move || _ = receiver.recv()).unwrap();
        sender
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
