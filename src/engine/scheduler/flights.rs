//! Steps that are under way together: on several devices each with sequences of its own, and on one GPU a step with the
//! one after it.

use super::{Scheduler, Sequence, Step};
use crate::graph::Span;

impl<T> Scheduler<T> {
    /// Keeps the step's sequences out of other steps, and their pages theirs.
    pub fn mark_in_flight(&mut self, step: &Step) {
        step.spans.iter().for_each(|&index| self.running[index].is_in_flight = true);
    }

    /// Finds the step's sequences again by their slots, as others may have ended meanwhile.
    pub fn mark_returned(&mut self, step: &mut Step) {
        let found: Vec<_> = step.batch.spans.iter().map(|span| self.holder_of(span.slot)).collect();
        for ((index, _), &row) in step.outputs.iter_mut().zip(&step.batch.outputs) {
            *index = found[step.batch.spans.partition_point(|span| span.rows.end <= row as usize)];
        }
        found.iter().for_each(|&index| self.running[index].is_in_flight = false);
        step.spans = found;
    }

    /// The running sequence whose span has this slot.
    pub fn holder_of(&self, slot: usize) -> usize {
        let own = (slot % self.capacity.sequences) as u32;
        self.running
            .iter()
            .position(|sequence| sequence.allocation.slot == own)
            .expect("a sequence in flight stays")
    }

    /// The step after `current`, which is in flight, if that is certain to be one more token for each sequence that
    /// `goes_on`. Its tokens are left open. Also gives the output of `current` that each follows from.
    pub fn schedule_ahead(
        &mut self,
        current: &Step,
        goes_on: impl Fn(&Sequence<T>) -> bool,
    ) -> Option<(Step, Vec<usize>)> {
        let spans = &current.batch.spans;
        let holders: Vec<_> = spans.iter().map(|span| self.holder_of(span.slot)).collect();
        let is_at_its_end = |(span, &index): (&Span, &usize)| {
            let sequence = &self.running[index];
            // The next step would overwrite a state that is to be kept.
            span.end() == sequence.tokens.len()
                && span.end() != self.short_length
                && !(self.memory.recurrent && span.end() == sequence.next_checkpoint())
        };
        let is_steady = spans.len() == self.running.len()
            && spans.len() == current.outputs.len()
            && spans.iter().zip(&holders).all(is_at_its_end);
        let division = self.pace.divide(self.running.iter());
        if !is_steady || division.holds_back() || self.next_in_turn().is_some() {
            return None;
        }
        let sources: Vec<_> =
            (0..spans.len()).filter(|&source| goes_on(&self.running[holders[source]])).collect();
        // To the pages, an open token is a draft.
        sources.iter().for_each(|&source| self.running[holders[source]].draft.push(0));
        let mut step = Step { division, ..Step::new(self.invariant) };
        if self.fits(None) {
            for &source in &sources {
                let index = holders[source];
                let position = spans[source].end();
                let sequence = &mut self.running[index];
                self.memory.grow(&mut sequence.allocation, position + 1);
                let slots = self.memory.reversible(spans[source].slot);
                step.add(index, sequence, position..position + 1, position, slots);
            }
        }
        self.running.iter_mut().for_each(|sequence| sequence.draft.clear());
        (!step.spans.is_empty()).then_some((step, sources))
    }

    /// Whether the sequence behind a slot counts as part of a step that is in flight.
    pub fn set_in_flight(&mut self, slot: usize, is_in_flight: bool) {
        let index = self.holder_of(slot);
        self.running[index].is_in_flight = is_in_flight;
    }
}

impl Step {
    /// Of a step with one token for each sequence, keeps only some, as if the others had never run.
    pub fn retain_rows(&mut self, is_kept: &[bool]) {
        fn retain<T>(items: &mut Vec<T>, is_kept: &[bool]) {
            let mut is_kept = is_kept.iter();
            items.retain(|_| is_kept.next() == Some(&true));
        }
        retain(&mut self.batch.tokens, is_kept);
        retain(&mut self.batch.spans, is_kept);
        retain(&mut self.spans, is_kept);
        retain(&mut self.outputs, is_kept);
        self.batch.outputs.truncate(self.outputs.len());
        self.batch.spans.iter_mut().enumerate().for_each(|(row, span)| span.rows = row..row + 1);
    }
}
