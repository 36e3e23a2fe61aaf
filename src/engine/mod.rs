//! Generation: requests go in, and each step gives events.

mod backlog;
mod budget;
mod chat;
mod companions;
mod drafter;
mod embedding;
mod event;
mod group;
mod growth;
mod infill;
mod lookup;
mod masks;
mod model;
mod options;
mod overlap;
mod pipeline;
mod placement;
mod prediction;
mod profile;
pub(crate) mod prompt;
mod reply;
mod request;
mod retrieval;
pub(crate) mod runner;
mod sampler;
pub(crate) mod scheduler;
mod segment;
pub(crate) mod stages;
mod stepping;
mod task;
#[cfg(test)]
mod tests;
pub(crate) mod vision;

use std::collections::VecDeque;
use std::time::Duration;

use self::backlog::Backlog;
pub use self::companions::{Adapter, Projector};
use self::drafter::Drafter;
pub use self::event::{EngineStats, Event, FinishReason, Logprob, RequestId, Ticket};
pub use self::group::RequestGroup;
pub use self::model::{Model, ModelOptions};
pub use self::options::EngineOptions;
pub use self::placement::Fit;
pub use self::profile::KernelRun;
pub use self::request::Request;
pub use self::retrieval::{EmbeddingInput, EmbeddingOptions, Purpose};
use self::runner::Runner;
pub use self::sampler::Sampling;
use self::scheduler::{Pace, Scheduler};
pub use self::segment::Segment;
use self::stages::Share;
use self::stepping::Launched;
use self::task::Task;
use self::vision::Encoding;

use crate::backend::host::Trim;
pub use crate::model::Pooling;
use crate::{Memory, Result, Runtime, random};

/// A model on a device, serving requests. It stays on the thread that made it, and needs no async runtime.
pub struct Engine {
    pub(crate) model: Model,
    pub(crate) runner: Runner<Task>,
    backlog: Backlog,
    drafter: Option<Drafter>,
    encoding: Encoding,
    prompt_lookup: bool,
    draft_tokens: usize,
    drafted: u64,
    accepted: u64,
    picked: u64,
    wrong_picks: u64,
    pub(crate) submitted: u64,
    share_time: bool,
    /// How long the last step took.
    step_time: Duration,
    /// Oldest first. There are several on several devices, and two while a step is [ahead](overlap).
    launched: VecDeque<Launched>,
    /// Last, so that it is dropped after all the rest.
    _trim: Trim,
}

impl Engine {
    /// Opens the device and loads the weights onto it. A GPU first proves the kernels that the model needs,
    /// and is replaced, with a warning in the log, if it cannot.
    pub async fn new(model: &Model, options: &EngineOptions) -> Result<Self> {
        Self::with_runtime(&Runtime::new(), model, options).await
    }

    /// Like [`Self::new`], on the devices that other engines of the `runtime` have opened.
    ///
    /// The future is pending every few tens of milliseconds while it copies weights, and those engines may step between
    /// its polls. Dropping it cancels the load.
    pub async fn with_runtime(runtime: &Runtime, model: &Model, options: &EngineOptions) -> Result<Self> {
        let options = &placement::with_fixed_context(runtime, model, options).await?;
        let small = options.drafting_model();
        let load_drafter = async || match small {
            Some(small) => Drafter::load(runtime, model, small, options).await.map(Some),
            None => Ok(None),
        };
        let mut drafter = load_drafter().await?;
        let runner = Runner::load(runtime, model, options).await?;
        // A load that ran out of memory at first has taken the device down with it.
        if drafter.take_if(|drafter| drafter.has_failed()).is_some() {
            drafter = load_drafter().await?;
        }
        Ok(Self::on(runtime, runner, drafter, model, options))
    }

    fn on(
        runtime: &Runtime,
        mut runner: Runner<Task>,
        drafter: Option<Drafter>,
        model: &Model,
        options: &EngineOptions,
    ) -> Self {
        // At a single slot, nobody would gain by it.
        let share_time = options.share_time && options.sequences > 1;
        if share_time {
            runner.scheduler.pace = Pace::timed();
            // Such a step should take no longer than one of half the tokens on the CPU.
            runner.scheduler.pace.streamed_tokens = runner.stages.streams_from().map_or(0, |least| 2 * least);
        }
        Self {
            model: model.clone(),
            encoding: Encoding::new(runtime, options, &runner.stages.parts),
            runner,
            backlog: Backlog::default(),
            drafter,
            prompt_lookup: options.prompt_lookup,
            draft_tokens: options.drafted_tokens(),
            drafted: 0,
            accepted: 0,
            picked: 0,
            wrong_picks: 0,
            submitted: 0,
            share_time,
            step_time: Duration::ZERO,
            launched: VecDeque::new(),
            _trim: Trim,
        }
    }

    /// The devices in use, for people to read.
    pub fn device(&self) -> String {
        self.runner.stages.name()
    }

    /// Tokens in one sequence, after any shrinking to fit the device. A [growing](EngineOptions::growing) engine counts on
    /// the memory of the runtime's other engines for it.
    pub fn context(&self) -> usize {
        self.runner.stages.capacity.context
    }

    /// What it holds now, on all devices of this machine.
    pub fn memory(&self) -> Memory {
        self.local_shares().map(|share| share.memory).chain([self.encoding.held.0]).sum()
    }

    /// How much of [`Self::memory`] is on GPUs.
    pub fn gpu_bytes(&self) -> u64 {
        let held = self
            .local_shares()
            .map(|share| (share.memory, share.device.is_gpu()))
            .chain([self.encoding.held]);
        held.filter(|&(_, is_on_gpu)| is_on_gpu).map(|(memory, _)| memory.total()).sum()
    }

    fn local_shares(&self) -> impl Iterator<Item = Share<'_>> {
        let drafting = self.drafter.iter().flat_map(|drafter| drafter.runner.stages.shares());
        self.runner.stages.shares().chain(drafting).filter(|share| share.device.router().is_none())
    }

    /// Whether one sequence of so many tokens fits the KV pool, as it is or as it could grow now. If not, unloading other
    /// engines of the runtime makes room. Tokens beyond [`Self::context`] do not count, as no sequence has them.
    pub fn can_hold(&self, tokens: usize) -> bool {
        self.runner.can_hold(tokens.min(self.context()))
    }

    /// Checks a request and queues it.
    pub fn submit(&mut self, request: Request) -> Result<Ticket> {
        Ok(self.submit_group(request.into())?[0])
    }

    /// Checks a group's requests, and queues all of them or none. Gives a ticket for each.
    pub fn submit_group(&mut self, mut group: RequestGroup) -> Result<Vec<Ticket>> {
        group.check_within(&self.model, self.runner.stages.capacity)?;
        group.compile(&self.model)?;
        let seed = group.settings.seed.map_or_else(random::fresh_seed, Ok)?;
        let ids = (self.submitted..).take(group.prompts().len());
        let tickets: Vec<_> = ids.map(|id| Ticket { id: RequestId(id), seed }).collect();
        self.submitted += tickets.len() as u64;
        self.backlog.add(group, tickets[0]);
        self.feed_scheduler();
        Ok(tickets)
    }

    fn feed_scheduler(&mut self) {
        self.backlog.feed(&self.model, self.runner.stages.capacity, &mut self.runner.scheduler);
    }

    /// Drops a request and frees its pages. It gets no more events.
    pub fn cancel(&mut self, request: RequestId) {
        if self.backlog.remove(request) {
            return;
        }
        self.withdraw(request);
        // One that is in flight on several devices goes when it comes back.
        self.runner
            .scheduler
            .running
            .iter_mut()
            .for_each(|sequence| sequence.state.done |= sequence.state.id == request);
        self.runner.scheduler.remove(|task| task.id == request);
    }

    /// Whether every request has ended.
    pub fn is_idle(&self) -> bool {
        self.runner.scheduler.is_idle() && self.backlog.count() == 0
    }

    /// Its load, and the state of its caches.
    pub fn stats(&self) -> EngineStats {
        let Scheduler { memory, running, waiting, preemptions, .. } = &self.runner.scheduler;
        let (pages, pages_in_use) = memory.page_counts();
        EngineStats {
            running: running.len(),
            waiting: waiting.len() + self.backlog.count(),
            pages,
            pages_in_use,
            cached_bytes: memory.archive.bytes(),
            preemptions: *preemptions,
            drafted: self.drafted,
            accepted: self.accepted,
            picked: self.picked,
            wrong_picks: self.wrong_picks,
        }
    }

    /// Runs one batch. A step within a long prompt or an image gives no events, nor does one where every request waits for its
    /// grammar.
    ///
    /// An error means that a device failed, and ends every request. An idle engine reports a lost worker too.
    pub async fn step(&mut self) -> Result<Vec<Event>> {
        self.step_within(self.runner.stages.capacity.tokens).await
    }
}
