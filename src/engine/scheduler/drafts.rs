//! Steps that run tokens which may yet be taken back.

use super::memory::Slots;
use super::{Scheduler, Sequence, Step};

impl<T> Sequence<T> {
    /// Whether only its latest token is new, so that a draft could follow it.
    pub fn is_decoding(&self) -> bool {
        self.remaining() == 1
    }
}

impl<T> Scheduler<T> {
    pub fn has_uncomputed_tokens(&self) -> bool {
        !self.waiting.is_empty() || self.running.iter().any(|sequence| sequence.remaining() > 0)
    }

    /// Adds a token to the drafts of some running sequences, or of as many as fit, and gives a step of those tokens.
    /// It is never committed. The caller keeps drafts shorter than a batch, for which a window's pool has room.
    pub fn schedule_drafts(&mut self, tokens: &[(usize, u32)]) -> Step {
        let mut step = Step::new(self.invariant);
        for &(index, token) in tokens.iter().take(self.capacity.outputs) {
            let sequence = &mut self.running[index];
            sequence.draft.push(token);
            let end = sequence.length();
            self.memory.grow(&mut sequence.allocation, end);
            let first = self.memory.reversible(self.memory.current(sequence.allocation.slot));
            let slots = if sequence.draft.len() == 1 { first } else { Slots { source: None, ..first } };
            step.add(index, sequence, end - 1..end, end - 1, slots);
        }
        step
    }

    /// A sequence in flight keeps its pages, which its step is writing.
    pub fn drop_drafts(&mut self) {
        for sequence in self.running.iter_mut().filter(|sequence| !sequence.is_in_flight) {
            sequence.draft.clear();
            self.memory.trim(&mut sequence.allocation);
        }
    }
}
