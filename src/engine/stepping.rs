//! One step: from the scheduler to the devices, and from their outputs to events.

use std::time::Duration;

use web_time::Instant;

use super::backlog::Backlog;
use super::prediction::Prediction;
use super::scheduler::{Scheduler, Step};
use super::{Engine, Event, RequestId, lookup};
use crate::Result;
use crate::graph::Output;

/// The longest that a step waits for masks with nothing else to do. The caller may have new requests by then.
const MASK_PATIENCE: Duration = Duration::from_millis(20);

/// A step whose outputs have not come back.
pub(super) struct Launched {
    pub step: Step,
    pub wanted: Vec<Output>,
    /// For each output.
    pub is_drafted: Vec<bool>,
    /// Only for a step that went [ahead](super::overlap): whose each row is, until it is withdrawn.
    pub requests: Vec<Option<RequestId>>,
}

impl Engine {
    pub(crate) async fn step_within(&mut self, tokens: usize) -> Result<Vec<Event>> {
        if self.is_idle() {
            return self.runner.stages.poll(false).map(|()| vec![]);
        }
        let events = self.try_step(tokens).await;
        // After a failure, nothing on the device can be trusted.
        if events.is_err() {
            self.runner.reset().await;
            self.backlog = Backlog::default();
            self.launched.clear();
            self.encoding.reset();
            if let Some(drafter) = &mut self.drafter {
                drafter.reset().await;
            }
        }
        events
    }

    async fn try_step(&mut self, tokens: usize) -> Result<Vec<Event>> {
        self.discard_withdrawn().await?;
        self.feed_scheduler();
        let deadline = Instant::now() + self.mask_grace();
        let Scheduler { running, waiting, .. } = &mut self.runner.scheduler;
        running.iter_mut().chain(waiting).for_each(|sequence| _ = sequence.wait_for_mask(deadline));

        let encoded = self.encode_images().await?;
        let is_encoding = encoded.is_some();
        if let Some(failures) = encoded.filter(|failures| !failures.is_empty()) {
            return Ok(failures);
        }

        let started = Instant::now();
        self.draft().await?;
        if let Some(failure) = self.make_room().await? {
            return Ok(vec![failure]);
        }
        self.launch(tokens).await?;
        if self.launched.is_empty() {
            self.runner.scheduler.drop_drafts();
            self.runner.transfer().await?;
            // Whichever mask is ready first ends the wait.
            if !is_encoding {
                std::thread::park_timeout(MASK_PATIENCE);
            }
            return Ok(vec![]);
        }
        self.launch_ahead().await?;
        let mut outputs = self.runner.stages.complete().await?;
        self.withdraw_those_without_masks();
        let mut launched = self.launched.pop_front().expect("one was launched");
        launched.drop_withdrawn(&mut outputs);
        self.runner.scheduler.mark_returned(&mut launched.step);

        let events = self.advance(&launched, &outputs);
        let step = launched.step;
        self.runner.scheduler.commit(&step);
        self.confirm_picks().await?;
        self.runner.scheduler.drop_drafts();
        self.runner.transfer().await?;
        self.runner.scheduler.remove(|task| task.done);
        self.step_time = started.elapsed();
        if self.share_time {
            self.runner.scheduler.pace.record(&step.division, step.batch.tokens.len(), self.step_time);
        }
        Ok(events)
    }

    /// Grows the pool if it must. A request that is refused its memory while nothing runs has nothing to wait for, and fails.
    async fn make_room(&mut self) -> Result<Option<Event>> {
        // No step goes ahead of one after which the pool is short.
        if !self.launched.is_empty() {
            return Ok(None);
        }
        let Some(error) = self.runner.make_room().await? else { return Ok(None) };
        let Scheduler { running, waiting, .. } = &mut self.runner.scheduler;
        let refused = waiting.pop_front_if(|_| running.is_empty());
        Ok(refused.map(|sequence| Event::Failed { request: sequence.state.id, error }))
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
            let mut wanted = vec![];
            let mut is_drafted = vec![];
            for &(index, position) in &step.outputs {
                let sequence = &mut self.runner.scheduler.running[index];
                wanted.extend(sequence.prepare(&self.model, position));
                is_drafted.push(position >= sequence.tokens.len());
            }
            wanted.sort_unstable();
            wanted.dedup();
            self.runner.transfer().await?;
            self.runner.scheduler.mark_in_flight(&step);
            self.runner.stages.launch(&step.batch, &wanted);
            self.launched.push_back(Launched { step, wanted, is_drafted, requests: vec![] });
        }
        Ok(())
    }

    /// A step that went ahead did not wait for its masks. A reply whose mask is still late runs again later.
    fn withdraw_those_without_masks(&mut self) {
        let now = Instant::now();
        let ahead = &self.launched[0].requests;
        let running = self.runner.scheduler.running.iter_mut();
        let late: Vec<_> = running
            .filter(|sequence| ahead.contains(&Some(sequence.state.id)))
            .filter_map(|sequence| (!sequence.wait_for_mask(now)).then_some(sequence.state.id))
            .collect();
        late.into_iter().for_each(|request| self.withdraw(request));
    }

    /// Gives each output to its request.
    fn advance(
        &mut self,
        Launched { step, wanted, is_drafted, .. }: &Launched,
        outputs: &[Vec<f32>],
    ) -> Vec<Event> {
        let mut events = vec![];
        for (span, &index) in step.batch.spans.iter().zip(&step.spans) {
            self.runner.scheduler.running[index].report_progress(span.end(), &mut events);
        }
        let deadline = Instant::now() + self.mask_grace();
        for (row, &(index, _)) in step.outputs.iter().enumerate() {
            if !is_drafted[row] || self.accept(step, row, deadline) {
                let prediction = Prediction::of(outputs, wanted, step, row);
                self.runner.scheduler.running[index].advance(&self.model, prediction, &mut events);
            }
        }
        events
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
