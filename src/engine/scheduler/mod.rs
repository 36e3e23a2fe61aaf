//! Decides which sequences run, and which of their tokens go into each step. It knows no device.

mod admission;
mod archive;
mod drafts;
mod flights;
mod memory;
mod pace;
mod pool;
mod prefix;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

pub(super) use self::archive::Saved;
use self::memory::{Allocation, Memory};
use self::pace::Division;
pub(super) use self::pace::Pace;
use self::prefix::{Namer, Prefix};
use crate::graph::{Batch, Capacity, Mask, PAGE, Span};

/// Recurrent state is kept at multiples of this, for prompts that differ in the middle.
const CHECKPOINT_SPACING: usize = 512;
/// It is also kept before a prompt's last tokens, which open the reply and differ in the next turn.
const REPLY_OPENING: usize = 8;

/// What a sequence has in common with others. By default, it shares no prefixes.
#[derive(Clone, Copy, Default)]
pub(super) struct Sharing {
    /// The sequences of a group get one share of the slots, the pages and the time between them.
    pub group: u64,
    /// It may use what others of this scope have left, and leaves its own to them.
    pub scope: Option<u64>,
}

/// A run of tokens, and whatever its owner keeps with it.
pub(super) struct Sequence<T> {
    pub tokens: Vec<u32>,
    /// Guesses at the tokens that come next, for the next step to check.
    pub draft: Vec<u32>,
    pub state: T,
    /// How many tokens it found in the cache when it first ran.
    pub reused: Option<usize>,
    /// The first position whose output is still wanted.
    pub wanted: usize,
    pub sharing: Sharing,
    /// Whether its owner is not ready for its next output. Its group sits out meanwhile, and so stays in step.
    pub is_blocked: bool,
    /// How long its owner took over its latest output.
    pub sampling_time: Duration,
    /// Only the root, until its turn comes.
    prefixes: Vec<Prefix>,
    /// Where its recurrent state is worth keeping, besides the regular places.
    checkpoints: [usize; 2],
    allocation: Allocation,
    /// Whether it is in a step that has not come back.
    is_in_flight: bool,
}

pub(super) struct Scheduler<T> {
    capacity: Capacity,
    invariant: bool,
    namer: Namer,
    pub memory: Memory,
    pub pace: Pace,
    /// Oldest first.
    pub running: Vec<Sequence<T>>,
    pub waiting: VecDeque<Sequence<T>>,
    pub preemptions: u64,
    /// Tokens that have gone through the model.
    pub computed: u64,
}

/// What a model remembers, and how a scheduler treats it.
#[derive(Clone)]
pub(super) struct Layout {
    pub capacity: Capacity,
    pub windows: Vec<Option<usize>>,
    pub recurrent: bool,
    pub archive_bytes: u64,
    pub invariant: bool,
}

pub(super) struct Step {
    pub batch: Batch,
    /// The running sequence behind each span.
    spans: Vec<usize>,
    /// The running sequence and the position behind each output.
    pub outputs: Vec<(usize, usize)>,
    pub division: Division,
}

impl Step {
    fn new(invariant: bool) -> Self {
        let batch = Batch { invariant, ..Batch::default() };
        Self { batch, spans: vec![], outputs: vec![], division: Division::default() }
    }

    /// Adds some positions of a running sequence, and asks for the outputs from `wanted` on.
    fn add<T>(&mut self, index: usize, sequence: &Sequence<T>, positions: Range<usize>, wanted: usize) {
        let (batch, Range { start, end }) = (&mut self.batch, positions);
        let first_row = batch.tokens.len();
        batch.tokens.extend(sequence.tokens.iter().chain(&sequence.draft).skip(start).take(end - start));
        batch.spans.push(Span {
            rows: first_row..batch.tokens.len(),
            start,
            slot: sequence.allocation.slot as usize,
            mask: Mask::Causal,
            pages: sequence.allocation.pages.clone(),
        });
        self.spans.push(index);
        for position in start.max(wanted)..end {
            batch.outputs.push((first_row + position - start) as u32);
            self.outputs.push((index, position));
        }
    }
}

impl<T> Sequence<T> {
    fn remaining(&self) -> usize {
        self.tokens.len() - self.allocation.filled
    }

    fn length(&self) -> usize {
        self.tokens.len() + self.draft.len()
    }

    fn shares(&self) -> bool {
        self.sharing.scope.is_some()
    }

    fn reusable(&self) -> usize {
        if self.shares() { self.wanted } else { 0 }
    }

    fn next_checkpoint(&self) -> usize {
        let ahead = self.checkpoints.into_iter().filter(|&position| position > self.allocation.filled);
        ahead.fold((self.allocation.filled + 1).next_multiple_of(CHECKPOINT_SPACING), usize::min)
    }
}

impl<T> Scheduler<T> {
    pub fn new(layout: &Layout) -> Self {
        Self {
            capacity: layout.capacity,
            invariant: layout.invariant,
            namer: Namer::default(),
            memory: Memory::new(layout.capacity, &layout.windows, layout.recurrent, layout.archive_bytes),
            pace: Pace::default(),
            running: vec![],
            waiting: VecDeque::new(),
            preemptions: 0,
            computed: 0,
        }
    }

    /// Queues a sequence whose outputs are `wanted` from that position on.
    pub fn add(&mut self, tokens: Vec<u32>, wanted: usize, sharing: Sharing, state: T) {
        let prefixes = vec![self.namer.root(sharing.scope.unwrap_or_default())];
        let checkpoints = [tokens.len().saturating_sub(REPLY_OPENING) / PAGE * PAGE, 0];
        let allocation = Allocation::default();
        self.waiting.push_back(Sequence {
            tokens,
            draft: vec![],
            state,
            reused: None,
            wanted,
            sharing,
            is_blocked: false,
            sampling_time: Duration::ZERO,
            prefixes,
            checkpoints,
            allocation,
            is_in_flight: false,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// The next step, of at most `limit` tokens. Replies come first, and prompts share the rest evenly.
    pub fn schedule(&mut self, limit: usize) -> Step {
        self.schedule_one_of(1, limit)
    }

    /// A step for one of so many equal `groups` of sequences, among those that are not in flight. It may be empty.
    pub fn schedule_one_of(&mut self, groups: usize, limit: usize) -> Step {
        if !self.running.iter().any(|sequence| sequence.is_in_flight) {
            self.preempt();
        } else if !self.fits(None) {
            // Pausing a sequence must wait until none is in flight.
            return Step::new(self.invariant);
        }
        self.admit();
        let blocked: Vec<u64> =
            self.running.iter().filter(|it| it.is_blocked).map(|it| it.sharing.group).collect();
        let is_ready = |sequence: &Sequence<T>| !blocked.contains(&sequence.sharing.group);
        let division = self.pace.divide(self.running.iter().filter(|sequence| is_ready(sequence)));
        let can_run =
            |it: &Sequence<T>| is_ready(it) && !it.is_in_flight && !division.sits_out(it.sharing.group);
        let mut order: Vec<usize> =
            (0..self.running.len()).filter(|&index| can_run(&self.running[index])).collect();
        order.sort_by_key(|&index| self.running[index].remaining());
        order.truncate(self.running.len().div_ceil(groups));
        let replies = order.iter().filter(|&&index| self.running[index].is_decoding()).count();
        let is_awaited = replies > 0 || !blocked.is_empty();
        let stall = match is_awaited {
            true => replies + self.pace.tokens_beside_a_reply(),
            false => self.pace.unawaited_tokens(order.len()),
        };
        let limit = limit.min(self.capacity.tokens).min(stall);

        let mut step = Step { division, ..Step::new(self.invariant) };
        for (turn, &index) in order.iter().enumerate() {
            let (sequence, first_row) = (&mut self.running[index], step.batch.tokens.len());
            let start = sequence.allocation.filled;
            let end = (start + (limit - first_row).div_ceil(order.len() - turn))
                .min(sequence.length())
                .min(start.max(sequence.wanted) + self.capacity.outputs - step.outputs.len())
                .min(if self.memory.recurrent { sequence.next_checkpoint() } else { usize::MAX });
            if end == start {
                continue;
            }
            self.memory.grow(&mut sequence.allocation, end);
            step.add(index, sequence, start..end, sequence.wanted);
        }
        step
    }

    /// Records that a step has run, and that the drafted tokens which were accepted have joined their sequences.
    ///
    /// A recurrent state cannot go back. So where a draft was wrong, the whole span is left to run again, and the
    /// caller restores the state.
    pub fn commit(&mut self, step: &Step) {
        self.computed += step.batch.tokens.len() as u64;
        for (span, &index) in step.batch.spans.iter().zip(&step.spans) {
            let sequence = &mut self.running[index];
            self.namer.extend(&mut sequence.prefixes, &sequence.tokens);
            let ran = step.batch.tokens[span.rows.clone()].iter();
            let mut sound =
                span.start + ran.zip(&sequence.tokens[span.start..]).take_while(|(a, b)| a == b).count();
            if !sequence.draft.is_empty() {
                // The output of the last accepted token went unused if the sequence was not ready for it.
                sound = sound.min(sequence.tokens.len() - 1);
            }
            sequence.wanted = sequence.wanted.max(sound);
            let filled = if self.memory.recurrent && sound < span.end() { span.start } else { sound };
            let at_checkpoint = self.memory.recurrent && filled == sequence.next_checkpoint();
            let prefixes = sequence.shares().then_some(&sequence.prefixes[..]);
            self.memory.advance(&mut sequence.allocation, prefixes, filled);
            if let Some(prefixes) = prefixes.filter(|_| at_checkpoint) {
                self.memory.checkpoint(&sequence.allocation, prefixes);
            }
        }
    }

    /// Removes the sequences that are `done`, and takes their pages back. Those in flight stay until they land.
    pub fn remove(&mut self, done: impl Fn(&T) -> bool) {
        self.waiting.retain(|sequence| !done(&sequence.state));
        for mut sequence in
            self.running.extract_if(.., |it| done(&it.state) && !it.is_in_flight).collect::<Vec<_>>()
        {
            self.release(&mut sequence);
            // The rest of its group queue again, so that groups take turns even at a single slot.
            self.waiting.make_contiguous().sort_by_key(|other| other.sharing.group == sequence.sharing.group);
        }
    }

    fn release(&mut self, sequence: &mut Sequence<T>) {
        let prefixes = sequence.shares().then_some(&sequence.prefixes[..]);
        self.memory.release(std::mem::take(&mut sequence.allocation), prefixes);
    }
}
