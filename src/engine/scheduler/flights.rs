//! Steps that are under way together, each with sequences of its own.

use super::{Scheduler, Step};

impl<T> Scheduler<T> {
    /// Keeps the step's sequences out of other steps, and their pages theirs.
    pub fn mark_in_flight(&mut self, step: &Step) {
        step.spans.iter().for_each(|&index| self.running[index].is_in_flight = true);
    }

    /// Finds the step's sequences again by their slots, as others may have ended meanwhile.
    pub fn land(&mut self, step: &mut Step) {
        let in_slot =
            |slot: usize| self.running.iter().position(|sequence| sequence.allocation.slot as usize == slot);
        let found: Vec<_> = step
            .batch
            .spans
            .iter()
            .map(|span| in_slot(span.slot).expect("a sequence in flight stays"))
            .collect();
        for ((index, _), &row) in step.outputs.iter_mut().zip(&step.batch.outputs) {
            *index = found[step.batch.spans.partition_point(|span| span.rows.end <= row as usize)];
        }
        found.iter().for_each(|&index| self.running[index].is_in_flight = false);
        step.spans = found;
    }
}
