//! Decides which sequences run, and which of their tokens go into each step. It knows no device.

mod admission;
mod archive;
mod drafts;
mod flights;
mod memory;
mod pace;
mod pool;
mod prefix;
mod step;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::archive::Saved;
use self::memory::{Allocation, Memory, Slots};
pub(crate) use self::pace::Pace;
use self::prefix::{Namer, Prefix};
pub(crate) use self::step::Step;
use super::prompt::{Prompt, Structure};
use super::vision::Tile;
use crate::graph::{Capacity, PAGE};

/// Recurrent state is kept at multiples of this, for prompts that differ in the middle.
const CHECKPOINT_SPACING: usize = 512;
/// It is also kept before a prompt's last tokens, which open the reply and differ in the next turn.
const REPLY_OPENING: usize = 8;

/// What a sequence has in common with others. By default, it shares no prefixes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sharing {
    /// The sequences of a group get one share of the slots, the pages and the time between them.
    pub group: u64,
    /// It may use what others of this scope have left, and leaves its own to them.
    pub scope: Option<u64>,
}

/// A run of tokens, and whatever its owner keeps with it.
pub(crate) struct Sequence<T> {
    pub tokens: Vec<u32>,
    structure: Structure,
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
    /// See [`Span::is_long`](crate::graph::Span::is_long).
    is_long: bool,
    /// See [`Layout::look_back`].
    look_back: usize,
    /// Only the root, until its turn comes.
    prefixes: Vec<Prefix>,
    /// Where its recurrent state is worth keeping, besides the regular places.
    checkpoints: [usize; 2],
    allocation: Allocation,
    /// Whether it is in a step that has not come back.
    is_in_flight: bool,
}

pub(crate) struct Scheduler<T> {
    capacity: Capacity,
    step_tokens: usize,
    invariant: bool,
    look_back: usize,
    short_length: usize,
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
pub(crate) struct Layout {
    pub capacity: Capacity,
    /// No cache group has more pages than this, until the pool grows.
    pub pool_pages: usize,
    pub windows: Vec<Option<usize>>,
    pub recurrent: bool,
    /// See [`Graph::look_back`](crate::graph::Graph::look_back).
    pub look_back: usize,
    /// See [`Graph::short_length`](crate::graph::Graph::short_length).
    pub short_length: Option<usize>,
    /// The tokens that a step should have at most. Only a longer block fills the capacity.
    pub step_tokens: usize,
    pub archive_bytes: u64,
    pub invariant: bool,
}

impl<T> Sequence<T> {
    fn remaining(&self) -> usize {
        self.tokens.len() - self.allocation.filled
    }

    /// The image's tile that it needs next, if any.
    pub fn next_tile(&self) -> Option<&Arc<Tile>> {
        Some(self.structure.next_tile(self.allocation.filled)?.1)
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

    fn name_prefixes(&mut self, namer: &Namer) {
        if self.shares() {
            namer.extend(&mut self.prefixes, &self.tokens, &self.structure.segments);
        }
    }

    /// How far towards `end` it can run in a step that has room for so many more `outputs`.
    fn end_within_outputs(&self, end: usize, outputs: usize) -> usize {
        let start = self.allocation.filled;
        let furthest = match self.structure.pooled {
            Some(_) if outputs > 0 => end,
            _ => end.min(start.max(self.wanted) + outputs),
        };
        if furthest < end && self.structure.block_at(start).is_some() { start } else { furthest }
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
            step_tokens: layout.step_tokens.min(layout.capacity.tokens),
            invariant: layout.invariant,
            look_back: layout.look_back,
            short_length: layout.short_length.unwrap_or(usize::MAX),
            namer: Namer::default(),
            memory: Memory::new(layout),
            pace: Pace::default(),
            running: vec![],
            waiting: VecDeque::new(),
            preemptions: 0,
            computed: 0,
        }
    }

    /// Queues a sequence whose outputs are `wanted` from that position on.
    pub fn add(&mut self, prompt: impl Into<Prompt>, wanted: usize, sharing: Sharing, state: T) {
        let Prompt { tokens, structure } = prompt.into();
        let is_long = tokens.len() > self.short_length;
        let prefixes = vec![self.namer.root(sharing.scope.unwrap_or_default(), &structure.adapters, is_long)];
        let checkpoints = [tokens.len().saturating_sub(REPLY_OPENING) / PAGE * PAGE, 0];
        let allocation = Allocation::default();
        self.waiting.push_back(Sequence {
            tokens,
            structure,
            draft: vec![],
            state,
            reused: None,
            wanted,
            sharing,
            is_blocked: false,
            sampling_time: Duration::ZERO,
            is_long,
            look_back: self.look_back,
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
        self.restart_outgrown();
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
        order.sort_by_cached_key(|&index| self.priority(index));
        order.truncate(self.running.len().div_ceil(groups));
        let replies = order.iter().filter(|&&index| self.running[index].is_decoding()).count();
        let is_awaited = replies > 0 || !blocked.is_empty();
        let stall = match is_awaited {
            true => replies + self.pace.tokens_beside_a_reply(),
            false => self.pace.unawaited_tokens(order.len()),
        };
        let limit = limit.min(self.step_tokens).min(stall);

        let mut step = Step { division, ..Step::new(self.invariant) };
        for (turn, &index) in order.iter().enumerate() {
            let sequence = &mut self.running[index];
            let taken = step.batch.tokens.len();
            let start = sequence.allocation.filled;
            let end = match sequence.structure.block_at(start) {
                Some(block) => {
                    // A block that is longer than a step should be gets one without other prompts.
                    let room = if taken <= replies { self.capacity.tokens } else { limit };
                    if taken + block.positions.end - start <= room { block.positions.end } else { start }
                }
                None => (start + limit.saturating_sub(taken).div_ceil(order.len() - turn))
                    .min(
                        sequence
                            .structure
                            .block_from(start)
                            .map_or(usize::MAX, |block| block.positions.start),
                    )
                    .min(if self.memory.recurrent { sequence.next_checkpoint() } else { usize::MAX })
                    .min(if sequence.is_long { usize::MAX } else { self.short_length })
                    .min(sequence.length()),
            };
            let end = sequence.structure.next_tile(start).map_or(end, |(needed_at, _)| end.min(needed_at));
            let end = sequence.end_within_outputs(end, self.capacity.outputs - step.outputs.len());
            if end == start {
                continue;
            }
            self.memory.grow(&mut sequence.allocation, end);
            let state = self.memory.current(sequence.allocation.slot);
            let slots = match end > sequence.tokens.len() {
                true => self.memory.reversible(state),
                false => Slots { source: None, target: state },
            };
            step.add(index, sequence, start..end, sequence.wanted, slots);
        }
        step
    }

    /// The lower goes first: replies and short prompts, and then blocks, for which groups take turns.
    fn priority(&self, index: usize) -> (bool, usize) {
        let sequence = &self.running[index];
        if sequence.structure.block_at(sequence.allocation.filled).is_none() {
            return (false, sequence.remaining());
        }
        let earlier =
            self.running[..index].iter().filter(|other| other.sharing.group == sequence.sharing.group);
        (true, earlier.count())
    }

    /// Records that a step has run, and that the drafted tokens which were accepted have joined their sequences.
    ///
    /// A recurrent state goes back only to the start of a span. So where a draft was wrong, the whole span is left to run
    /// again.
    pub fn commit(&mut self, step: &Step) {
        self.computed += step.batch.tokens.len() as u64;
        for (span, &index) in step.batch.spans.iter().zip(&step.spans) {
            let sequence = &mut self.running[index];
            sequence.name_prefixes(&self.namer);
            let ran = step.batch.tokens[span.rows.clone()].iter();
            let mut sound =
                span.start + ran.zip(&sequence.tokens[span.start..]).take_while(|(a, b)| a == b).count();
            if !sequence.draft.is_empty() {
                // The output of the last accepted token went unused if the sequence was not ready for it.
                sound = sound.min(sequence.tokens.len() - 1);
            }
            sequence.wanted = sequence.wanted.max(sound);
            let filled = if self.memory.recurrent && sound < span.end() { span.start } else { sound };
            if filled == span.end() {
                self.memory.keep_state(span);
            }
            let at_checkpoint = self.memory.recurrent && filled == sequence.next_checkpoint();
            let prefixes = sequence.shares().then_some(&sequence.prefixes[..]);
            self.memory.advance(&mut sequence.allocation, prefixes, filled);
            if let Some(prefixes) = prefixes.filter(|_| at_checkpoint) {
                self.memory.checkpoint(&sequence.allocation, prefixes);
            }
        }
    }

    /// Removes the sequences that are `done`, and takes their pages back. Those in flight stay until they come back.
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
