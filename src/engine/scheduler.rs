//! Decides which tokens go into each step, and which KV pages they use. It knows no device.

use std::collections::VecDeque;

use crate::graph::{Batch, Capacity, PAGE, Span};

/// A run of tokens, some of them already in the cache, and whatever its owner keeps with it.
pub(super) struct Sequence<T> {
    pub tokens: Vec<u32>,
    pub state: T,
    cached: usize,
    /// Set when it starts running.
    seat: usize,
    /// For each cache group.
    tables: Vec<PageTable>,
}

#[derive(Default)]
struct PageTable {
    pages: Vec<u32>,
    /// How many of them have fallen behind the window and gone back to the pool.
    released: usize,
}

struct PagePool {
    window: Option<usize>,
    free: Vec<u32>,
}

pub(super) struct Scheduler<T> {
    capacity: Capacity,
    pools: Vec<PagePool>,
    pub running: Vec<Sequence<T>>,
    waiting: VecDeque<Sequence<T>>,
}

/// A batch, and the running sequence behind each of its spans and outputs.
pub(super) struct Step {
    pub batch: Batch,
    spans: Vec<usize>,
    pub outputs: Vec<usize>,
}

impl<T> Scheduler<T> {
    pub fn new(capacity: Capacity, windows: &[Option<usize>]) -> Self {
        // Low pages go first, so that a short conversation touches little memory.
        let pool = |&window: &Option<usize>| PagePool {
            window,
            free: (0..capacity.pages(window) as u32).rev().collect(),
        };
        Self {
            capacity,
            pools: windows.iter().map(pool).collect(),
            running: vec![],
            waiting: VecDeque::new(),
        }
    }

    pub fn add(&mut self, tokens: Vec<u32>, state: T) {
        let tables = self.pools.iter().map(|_| PageTable::default()).collect();
        self.waiting.push_back(Sequence { tokens, state, cached: 0, seat: 0, tables });
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Starts as many waiting sequences as there is room for.
    pub fn admit(&mut self) {
        let admitted = self.waiting.len().min(self.capacity.sequences - self.running.len());
        for sequence in self.waiting.drain(..admitted) {
            let is_free = |seat: &usize| self.running.iter().all(|other| other.seat != *seat);
            let seat = (0..self.running.len()).find(is_free).unwrap_or(self.running.len());
            self.running.push(Sequence { seat, ..sequence });
        }
    }

    /// The next step, of at most `limit` tokens. Sequences that are decoding come before prompts.
    pub fn schedule(&mut self, limit: usize) -> Step {
        self.admit();
        let mut order: Vec<usize> = (0..self.running.len()).collect();
        order.sort_by_key(|&index| self.running[index].tokens.len() - self.running[index].cached > 1);

        let mut step = Step { batch: Batch::default(), spans: vec![], outputs: vec![] };
        for index in order {
            let (sequence, first_row) = (&mut self.running[index], step.batch.tokens.len());
            let end =
                sequence.tokens.len().min(sequence.cached + limit.min(self.capacity.tokens) - first_row);
            if end == sequence.cached {
                continue;
            }
            step.batch.tokens.extend(&sequence.tokens[sequence.cached..end]);
            for (table, pool) in sequence.tables.iter_mut().zip(&mut self.pools) {
                table
                    .pages
                    .resize_with(end.div_ceil(PAGE), || pool.free.pop().expect("pools fit every sequence"));
            }
            let pages = sequence.tables.iter().map(|table| table.pages.clone()).collect();
            step.batch.spans.push(Span {
                rows: first_row..step.batch.tokens.len(),
                start: sequence.cached,
                seat: sequence.seat,
                pages,
            });
            step.spans.push(index);
            if end == sequence.tokens.len() {
                step.batch.outputs.push(step.batch.tokens.len() as u32 - 1);
                step.outputs.push(index);
            }
        }
        step
    }

    /// Records that a step has run.
    pub fn commit(&mut self, step: &Step) {
        for (span, &index) in step.batch.spans.iter().zip(&step.spans) {
            let sequence = &mut self.running[index];
            sequence.cached = span.end();
            for (table, pool) in sequence.tables.iter_mut().zip(&mut self.pools) {
                let behind = Span::visible(sequence.cached, pool.window).start / PAGE;
                pool.free.extend(&table.pages[table.released..behind]);
                table.released = behind;
            }
        }
    }

    /// Removes the sequences that are `done`, and takes their pages back.
    pub fn remove(&mut self, done: impl Fn(&T) -> bool) {
        self.waiting.retain(|sequence| !done(&sequence.state));
        for sequence in self.running.extract_if(.., |sequence| done(&sequence.state)) {
            for (table, pool) in sequence.tables.iter().zip(&mut self.pools) {
                pool.free.extend(table.pages[table.released..].iter().rev());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::backend::suite::data::Random;

    /// Plays the part of a cache: whatever a token may see must still be in the slot where it was put.
    #[test]
    fn no_page_is_lost_or_shared() {
        let mut random = Random::new(1);
        for _ in 0..40 {
            let (tokens, sequences) = (1 + random.below(70), 1 + random.below(4));
            let capacity = Capacity { tokens, outputs: sequences.min(tokens), sequences, context: 300 };
            let windows = [None, Some(1 + random.below(70))];
            let mut scheduler = Scheduler::new(capacity, &windows);
            let lengths: Vec<usize> = (0..6).map(|_| 2 + random.below(298)).collect();
            for (id, &length) in lengths.iter().enumerate() {
                scheduler.add(vec![0; 1 + random.below(length - 1)], (id, false));
            }
            let mut slots = HashMap::new();
            while !scheduler.is_idle() {
                let step = scheduler.schedule(usize::MAX);
                assert!(
                    (1..=tokens).contains(&step.batch.tokens.len()) && step.outputs.len() <= capacity.outputs
                );
                for (group, window) in windows.into_iter().enumerate() {
                    let owners = || {
                        step.batch
                            .spans
                            .iter()
                            .zip(step.spans.iter().map(|&index| scheduler.running[index].state.0))
                    };
                    for (span, id) in owners() {
                        slots.extend(
                            (span.start..span.end())
                                .map(|position| ((group, span.slot(group, position)), (id, position))),
                        );
                    }
                    for (span, id) in owners() {
                        for position in Span::visible(span.start, window).start..span.end() {
                            assert_eq!(slots[&(group, span.slot(group, position))], (id, position));
                        }
                    }
                }
                scheduler.commit(&step);
                for &index in &step.outputs {
                    let sequence = &mut scheduler.running[index];
                    sequence.tokens.push(0);
                    sequence.state.1 = sequence.tokens.len() == lengths[sequence.state.0];
                }
                scheduler.remove(|state| state.1);
            }
            for (pool, window) in scheduler.pools.iter_mut().zip(windows) {
                pool.free.sort_unstable();
                assert_eq!(pool.free, (0..capacity.pages(window) as u32).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn a_long_prompt_does_not_hold_up_a_reply() {
        let mut scheduler =
            Scheduler::new(Capacity { tokens: 8, outputs: 2, sequences: 2, context: 64 }, &[None]);
        scheduler.add(vec![1; 20], ());
        scheduler.add(vec![2], ());
        let step = scheduler.schedule(8);
        assert_eq!(step.batch.tokens, [2, 1, 1, 1, 1, 1, 1, 1]);
        assert_eq!((step.batch.outputs, step.outputs), (vec![0], vec![1]));
    }
}
