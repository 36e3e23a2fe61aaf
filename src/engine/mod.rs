//! Generation: requests go in, and each step gives events.

mod backlog;
mod bench;
mod chat;
mod diagnosis;
mod drafter;
mod embedding;
#[cfg(not(target_family = "wasm"))]
mod evaluation;
mod event;
mod group;
mod lookup;
mod masks;
mod model;
mod options;
mod pipeline;
mod placement;
mod prediction;
mod profile;
mod prompt;
mod reply;
mod request;
mod retrieval;
mod runner;
mod sampler;
mod scheduler;
mod segment;
mod stages;
mod task;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use web_time::Instant;

use self::backlog::Backlog;
pub use self::bench::{BenchOptions, BenchReport};
pub use self::diagnosis::{Diagnosis, Trial, doctor, tune, verify};
use self::drafter::Drafter;
#[cfg(not(target_family = "wasm"))]
pub use self::evaluation::{Baseline, Calibration, Corpus, Divergence, Perplexity};
pub use self::event::{EngineStats, Event, FinishReason, Logprob, RequestId, Ticket};
pub use self::group::RequestGroup;
pub use self::model::{Model, ModelOptions};
pub use self::options::{ClusterKey, EngineOptions};
pub use self::placement::Fit;
use self::prediction::Prediction;
pub use self::profile::KernelRun;
pub use self::request::Request;
pub use self::retrieval::{EmbeddingInput, EmbeddingOptions, Purpose};
use self::runner::Runner;
pub use self::sampler::Sampling;
use self::scheduler::{Pace, Saved, Scheduler, Step};
pub use self::segment::Segment;
use self::task::Task;

use crate::graph::Output;
use crate::graph::Place;
pub use crate::model::Pooling;
use crate::{Result, random};

/// The longest that a step waits for masks with nothing else to do. The caller may have new requests by then.
const MASK_PATIENCE: Duration = Duration::from_millis(20);

/// A model on a device, serving requests. It stays on the thread that made it, and needs no async runtime.
pub struct Engine {
    model: Model,
    runner: Runner<Task>,
    backlog: Backlog,
    drafter: Option<Drafter>,
    prompt_lookup: bool,
    draft_tokens: usize,
    drafted: u64,
    accepted: u64,
    submitted: u64,
    share_time: bool,
    /// How long the last step took.
    step_time: Duration,
    /// Oldest first. There are several only on several devices.
    launched: VecDeque<Launched>,
}

/// A step whose outputs have not come back.
struct Launched {
    step: Step,
    wanted: Vec<Output>,
    /// For each output.
    is_drafted: Vec<bool>,
    /// The sequences that have drafts, with their recurrent states from before.
    states: Vec<(usize, (Place, Saved))>,
}

impl Engine {
    /// Opens the device and loads the weights onto it. A GPU first proves the kernels that the model needs,
    /// and is replaced, with a warning in the log, if it cannot.
    pub async fn new(model: &Model, options: &EngineOptions) -> Result<Self> {
        let drafter = match options.draft_model.as_ref().filter(|_| options.draft_tokens > 0) {
            Some(small) => Some(Drafter::load(model, small, options).await?),
            None => None,
        };
        let taken = drafter.as_ref().map_or(0, Drafter::gpu_bytes);
        let gpu_memory = options.gpu_memory.map(|cap| cap.saturating_sub(taken));
        let mut runner = Runner::load(model, &EngineOptions { gpu_memory, ..options.clone() }).await?;
        // At a single slot, nobody would gain by it.
        let share_time = options.share_time && options.sequences > 1;
        if share_time {
            runner.scheduler.pace = Pace::timed();
        }
        Ok(Self {
            model: model.clone(),
            runner,
            backlog: Backlog::default(),
            drafter,
            prompt_lookup: options.prompt_lookup,
            draft_tokens: options.drafted_tokens(),
            drafted: 0,
            accepted: 0,
            submitted: 0,
            share_time,
            step_time: Duration::ZERO,
            launched: VecDeque::new(),
        })
    }

    /// The devices in use, for people to read.
    pub fn device(&self) -> String {
        self.runner.stages.name()
    }

    /// Tokens in one sequence, after any shrinking to fit the device.
    pub fn context(&self) -> usize {
        self.runner.stages.capacity.context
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
        // One that is in flight goes when it lands.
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
        }
    }

    /// Runs one batch. A step within a long prompt gives no events, nor does one where every request waits for its
    /// grammar.
    ///
    /// An error means that a device failed, and ends every request. An idle engine reports a lost worker too.
    pub async fn step(&mut self) -> Result<Vec<Event>> {
        self.step_within(self.runner.stages.capacity.tokens).await
    }

    async fn step_within(&mut self, tokens: usize) -> Result<Vec<Event>> {
        if self.is_idle() {
            return self.runner.stages.poll(false).map(|()| vec![]);
        }
        let events = self.try_step(tokens).await;
        // After a failure, nothing on the device can be trusted.
        if events.is_err() {
            self.runner.reset();
            self.backlog = Backlog::default();
            self.launched.clear();
            self.drafter.iter_mut().for_each(Drafter::reset);
        }
        events
    }

    /// Launches steps until every stage has one. Requests are shared among them, but for drafts, which need the
    /// whole of each step's result first.
    async fn launch(&mut self, tokens: usize) -> Result<()> {
        let groups = if self.draft_tokens > 0 { 1 } else { self.runner.stages.depth };
        while self.launched.len() < groups {
            let step = self.runner.scheduler.schedule_one_of(groups, tokens);
            if step.batch.tokens.is_empty() {
                break;
            }
            self.launch_step(step).await?;
        }
        Ok(())
    }

    async fn launch_step(&mut self, step: Step) -> Result<()> {
        let running = &mut self.runner.scheduler.running;
        let (mut wanted, mut is_drafted, mut drafting) = (vec![], vec![], vec![]);
        for &(index, position) in &step.outputs {
            let sequence = &mut running[index];
            wanted.extend(sequence.prepare(&self.model, position));
            is_drafted.push(position >= sequence.tokens.len());
            drafting.extend((position == sequence.tokens.len()).then_some(index));
        }
        wanted.sort_unstable();
        wanted.dedup();
        let states = self.runner.save_states(drafting.clone()).await?;
        self.runner.scheduler.mark_in_flight(&step);
        self.runner.stages.launch(&step.batch, &wanted);
        self.launched.push_back(Launched {
            step,
            wanted,
            is_drafted,
            states: drafting.into_iter().zip(states).collect(),
        });
        Ok(())
    }

    async fn try_step(&mut self, tokens: usize) -> Result<Vec<Event>> {
        self.feed_scheduler();
        let deadline = Instant::now() + self.mask_grace();
        let Scheduler { running, waiting, .. } = &mut self.runner.scheduler;
        running.iter_mut().chain(waiting).for_each(|sequence| _ = sequence.wait_for_mask(deadline));

        let started = Instant::now();
        self.draft().await?;
        self.launch(tokens).await?;
        if self.launched.is_empty() {
            self.runner.scheduler.drop_drafts();
            self.runner.transfer().await?;
            // Whichever mask is ready first ends the wait.
            std::thread::park_timeout(MASK_PATIENCE);
            return Ok(vec![]);
        }
        let outputs = self.runner.stages.land().await?;
        let Launched { mut step, wanted, is_drafted, states } =
            self.launched.pop_front().expect("one was launched");
        self.runner.scheduler.land(&mut step);

        let (mut events, deadline) = (vec![], Instant::now() + self.mask_grace());
        for (row, &(index, _)) in step.outputs.iter().enumerate() {
            if !is_drafted[row] || self.accept(&step, row, deadline) {
                let prediction = Prediction::of(&outputs, &wanted, &step, row);
                self.runner.scheduler.running[index].advance(&self.model, prediction, &mut events);
            }
        }
        self.runner.scheduler.commit(&step);
        self.runner.scheduler.drop_drafts();
        for (index, state) in states {
            if step.is_left_to_run_again(index, &self.runner.scheduler.running[index]) {
                self.runner.scheduler.memory.restores.push(state);
            }
        }
        self.runner.transfer().await?;
        self.runner.scheduler.remove(|task| task.done);
        self.step_time = started.elapsed();
        if self.share_time {
            self.runner.scheduler.pace.record(&step.division, step.batch.tokens.len(), self.step_time);
        }
        Ok(events)
    }

    /// How long to wait for masks. Most are nearly ready, and going on at once would cost their replies every other step.
    fn mask_grace(&self) -> Duration {
        let Scheduler { running, waiting, .. } = &self.runner.scheduler;
        let mut groups = running.iter().chain(waiting).map(|sequence| sequence.sharing.group);
        let first = groups.next();
        if groups.all(|group| Some(group) == first) { MASK_PATIENCE } else { self.step_time / 4 }
    }

    /// Sequences that run together share the draft's tokens: a full batch has little to gain.
    async fn draft(&mut self) -> Result<()> {
        let running = &mut self.runner.scheduler.running;
        let limit = self.draft_tokens / running.len().max(1);
        for sequence in running.iter_mut().filter(|sequence| self.prompt_lookup && sequence.is_decoding()) {
            sequence.draft = lookup::draft(&sequence.tokens, limit.min(sequence.room_for_draft()));
        }
        match &mut self.drafter {
            Some(drafter) => drafter.draft(&self.model, running, limit).await,
            None => Ok(()),
        }
    }

    /// Whether the sampler has just chosen the drafted token behind this output, which then gets its turn if its
    /// mask is ready by the `deadline`.
    fn accept(&mut self, step: &Step, row: usize, deadline: Instant) -> bool {
        let (index, position) = step.outputs[row];
        let sequence = &mut self.runner.scheduler.running[index];
        let token = step.batch.tokens[step.batch.outputs[row] as usize];
        let is_right = sequence.tokens.get(position) == Some(&token) && !sequence.state.done;
        let has_turn = is_right && sequence.wait_for_mask(deadline);
        if has_turn {
            sequence.prepare(&self.model, position);
        }
        self.drafted += 1;
        self.accepted += u64::from(is_right);
        has_turn
    }
}
