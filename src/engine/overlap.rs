//! Keeps a GPU busy between tokens: the next step is submitted before the one in flight has come back.
//!
//! Its tokens are not known then, so the device picks them. When the earlier step comes back, the real sampler chooses as
//! it always does, and that choice is the reply's. A row whose pick differs is withdrawn, as is one whose request has
//! ended. Withdrawing costs nothing: the row's position counts as unwritten, and its recurrent state went to a second
//! slot. The device works in order, so its pages can go to others at once.

use super::stepping::Launched;
use super::{Engine, RequestId};
use crate::Result;
use crate::graph::Pick;

/// A reply whose picks are wrong more often than once in so many tokens does without them, as each wastes a step.
const TOKENS_A_WRONG_PICK: usize = 16;

/// How a reply's picks have fared.
#[derive(Default)]
pub(super) struct PickRecord {
    /// The tokens that are still to pay for wrong picks.
    debt: usize,
}

impl PickRecord {
    pub fn add_token(&mut self) {
        self.debt = self.debt.saturating_sub(1);
    }

    pub fn add_wrong_pick(&mut self) {
        self.debt += TOKENS_A_WRONG_PICK;
    }

    pub fn is_good(&self) -> bool {
        self.debt <= TOKENS_A_WRONG_PICK
    }
}

impl Engine {
    /// Submits the step after the one in flight, if nothing but a token for each reply can come next.
    pub(super) async fn launch_ahead(&mut self) -> Result<()> {
        let stages = &self.runner.stages;
        let scheduler = &mut self.runner.scheduler;
        let current = &self.launched[0];
        // Timed kernels run one at a time.
        if !stages.capacity.overlaps || stages.runs.is_some() || current.requests.contains(&None) {
            return Ok(());
        }
        if !scheduler.running.iter().all(|sequence| sequence.can_be_picked_for()) {
            return Ok(());
        }
        let Some((mut step, sources)) =
            scheduler.schedule_ahead(&current.step, |sequence| sequence.goes_on())
        else {
            return Ok(());
        };
        let mut wanted = vec![];
        let mut requests = vec![];
        for (row, (&(index, _), output)) in step.outputs.iter().zip(sources).enumerate() {
            let sequence = &scheduler.running[index];
            let (pick, outputs) = sequence.pick(&self.model);
            step.batch.picks.push(Pick { row, output, ..pick });
            wanted.extend(outputs);
            requests.push(Some(sequence.state.id));
        }
        wanted.sort_unstable();
        wanted.dedup();
        self.runner.transfer().await?;
        self.runner.stages.launch(&step.batch, &wanted);
        let is_drafted = vec![false; requests.len()];
        self.launched.push_back(Launched { step, wanted, is_drafted, requests });
        Ok(())
    }

    /// Once the sampler has chosen, keeps those rows of the step ahead whose picks were right.
    pub(super) async fn confirm_picks(&mut self) -> Result<()> {
        let Some(ahead) = self.launched.front_mut().filter(|launched| !launched.requests.is_empty()) else {
            return Ok(());
        };
        let picks = self.runner.stages.picked().await?;
        let scheduler = &mut self.runner.scheduler;
        for (row, pick) in picks.into_iter().enumerate() {
            let span = &ahead.step.batch.spans[row];
            let index = scheduler.holder_of(span.slot);
            let sequence = &mut scheduler.running[index];
            if sequence.state.done {
                ahead.requests[row] = None;
                continue;
            }
            self.picked += 1;
            if sequence.tokens.get(span.start) == Some(&pick) {
                sequence.prepare(&self.model, span.start);
                scheduler.set_in_flight(span.slot, true);
                ahead.step.batch.tokens[row] = pick;
            } else {
                self.wrong_picks += 1;
                sequence.state.picks.add_wrong_pick();
                ahead.requests[row] = None;
            }
        }
        Ok(())
    }

    /// Takes a request out of the step that is ahead, if it is in one.
    pub(super) fn withdraw(&mut self, request: RequestId) {
        let Some(ahead) = self.launched.front_mut() else { return };
        if let Some(row) = ahead.requests.iter().position(|&own| own == Some(request)) {
            ahead.requests[row] = None;
            self.runner.scheduler.set_in_flight(ahead.step.batch.spans[row].slot, false);
        }
    }

    /// Waits for a step that nobody wants any more, which frees its place on the device.
    pub(crate) async fn discard_withdrawn(&mut self) -> Result<()> {
        let is_unwanted =
            |ahead: &mut Launched| !ahead.requests.is_empty() && ahead.requests.iter().all(Option::is_none);
        if self.launched.pop_front_if(is_unwanted).is_some() {
            self.runner.stages.complete().await?;
        }
        Ok(())
    }
}

impl Launched {
    /// Removes the rows that were withdrawn, from the step and from its `outputs`.
    pub fn drop_withdrawn(&mut self, outputs: &mut [Vec<f32>]) {
        if !self.requests.contains(&None) {
            return;
        }
        let is_kept: Vec<_> = self.requests.iter().map(Option::is_some).collect();
        self.step.retain_rows(&is_kept);
        for values in outputs {
            let rows = values.chunks(values.len() / is_kept.len()).zip(&is_kept);
            *values = rows.filter(|(_, is_kept)| **is_kept).flat_map(|(row, _)| row).copied().collect();
        }
    }
}
