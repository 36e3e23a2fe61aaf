//! A graph with bounds on its symbols, and a buffer for each value.

use std::fmt;

use super::{Cache, CacheId, Graph, Hosted, Node, PAGE, Rows, ValueId};
use crate::error::human_bytes;

/// The largest batch that a plan serves.
#[derive(Debug, Clone, Copy, Default)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Capacity {
    pub tokens: usize,
    pub outputs: usize,
    pub sequences: usize,
    /// Positions in one sequence.
    pub context: usize,
    /// Positions in all sequences together. At least the context.
    pub pool: usize,
    /// Whether each sequence has a second slot, so that its recurrent state can go back by a step.
    pub rolls_back: bool,
    /// Whether a batch with [picks](super::Pick) may be submitted before the one before it has finished.
    pub overlaps: bool,
}

impl Capacity {
    /// An encoder takes a whole text in one step. [`Graph::most_tokens`] may be less.
    pub const MOST_TOKENS: usize = 8192;
    pub const MOST_SEQUENCES: usize = 1024;
    pub const MOST_CONTEXT: usize = 1 << 24;

    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens, self.outputs)
    }

    /// For recurrent state.
    pub fn slots(&self) -> usize {
        if self.rolls_back { 2 * self.sequences } else { self.sequences }
    }

    /// The most pages of a cache group that a sequence of `length` holds at once.
    pub fn pages_held(&self, length: usize, window: Option<usize>) -> usize {
        let whole = length.div_ceil(PAGE);
        // A window with a batch after it can start and end inside a page.
        window.map_or(whole, |window| whole.min((window + self.tokens).div_ceil(PAGE) + 1))
    }

    /// The most pages that a batch's own keys fill, when each span starts a page.
    pub fn batch_pages(&self) -> usize {
        (self.tokens + self.sequences.min(self.tokens) * (PAGE - 1)) / PAGE
    }

    /// The most pages of a cache group.
    pub fn pages(&self, window: Option<usize>) -> usize {
        (self.sequences * self.pages_held(self.context, window)).min(self.pool.div_ceil(PAGE))
    }
}

/// Values share a pool of whole buffers, because wgpu lets no dispatch read and write the same one.
#[derive(Clone)]
pub(crate) struct Plan {
    pub graph: Graph,
    pub capacity: Capacity,
    /// The length of each buffer in floats, with rows padded to a multiple of 4.
    pub buffers: Vec<usize>,
    /// For each cache group. Fewer than the capacity's, while a pool has yet to grow.
    pub pages: Vec<usize>,
    pub hosted: Hosted,
    buffer_of: Vec<usize>,
}

impl Plan {
    pub fn new(graph: Graph, capacity: Capacity) -> Self {
        // A back end may look embeddings up on the host, and then uploads them with the inputs.
        let born = |(index, node): (usize, &Node)| {
            (if node.op.inputs().is_empty() { 0 } else { index }, node.output)
        };
        let computed = graph.nodes.iter().enumerate().map(born);
        let births = graph.inputs.iter().map(|&value| (0, value)).chain(computed).collect();
        Self::with_births(graph, capacity, births)
    }

    /// `births` has each value, and the node from which on it needs a buffer.
    pub(super) fn with_births(graph: Graph, capacity: Capacity, births: Vec<(usize, ValueId)>) -> Self {
        let mut last_use = vec![0; graph.shapes.len()];
        for (index, node) in graph.nodes.iter().enumerate() {
            node.op.inputs().into_iter().chain([node.output]).for_each(|value| last_use[value.0] = index);
        }
        graph.outputs.iter().for_each(|value| last_use[value.0] = usize::MAX);

        let mut buffer_of = vec![usize::MAX; graph.shapes.len()];
        let mut buffers = Vec::<usize>::new();
        let mut busy_until = Vec::<usize>::new();
        for (index, value) in births {
            let shape = graph.shape(value);
            let length = capacity.count(shape.rows) * shape.width.next_multiple_of(4);
            let free = (0..buffers.len()).filter(|&buffer| busy_until[buffer] < index);
            // The smallest that fits, or else the one that grows least.
            let best =
                free.min_by_key(|&buffer| (buffers[buffer] < length, buffers[buffer].abs_diff(length)));
            let buffer = best.unwrap_or_else(|| {
                buffers.push(0);
                busy_until.push(0);
                buffers.len() - 1
            });
            buffers[buffer] = buffers[buffer].max(length);
            busy_until[buffer] = last_use[value.0];
            buffer_of[value.0] = buffer;
        }
        let pages = graph.windows.iter().map(|&window| capacity.pages(window)).collect();
        Self { graph, capacity, buffers, pages, hosted: Hosted::default(), buffer_of }
    }

    /// Gives no cache group more than so many pages.
    pub fn set_pool(&mut self, pool_pages: usize) {
        for (pages, &window) in self.pages.iter_mut().zip(&self.graph.windows) {
            *pages = self.capacity.pages(window).min(pool_pages);
        }
    }

    pub fn buffer(&self, value: ValueId) -> usize {
        self.buffer_of[value.0]
    }

    /// The positions that a cache has room for.
    pub fn cache_slots(&self, cache: CacheId) -> usize {
        self.slots_of(self.graph.cache(cache))
    }

    /// The same for any result of [`Graph::attended`].
    pub fn slots_of(&self, cache: Cache) -> usize {
        self.pages.get(cache.group).copied().unwrap_or_else(|| self.capacity.batch_pages()) * PAGE
    }

    /// What [`Self::slots_of`] gives once the pool has grown all that it may.
    pub fn most_slots_of(&self, cache: Cache) -> usize {
        let window = self.graph.windows.get(cache.group);
        window.map_or(0, |&window| self.capacity.pages(window) * PAGE).max(self.slots_of(cache))
    }

    /// The nodes whose weights the device holds.
    fn resident(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.graph.nodes.iter().enumerate();
        nodes.filter(|&(index, _)| self.hosted.block_of(index).is_none()).map(|(_, node)| node)
    }

    /// The bytes of weights that decoding one token reads.
    pub fn bytes_a_step(&self) -> u64 {
        let read = |node: &Node| {
            self.graph.weights_read(node, self.graph.shape(node.output).rows.per_token() as u64)
        };
        self.resident().map(read).sum()
    }

    /// What a back end needs for this plan, apart from its own padding.
    pub fn memory(&self) -> Memory {
        let cache_bytes = |id| self.cache_slots(id) as u64 * self.graph.cache(id).position_bytes();
        let states: u64 = self.graph.used_states().map(|state| 4 * self.graph.states[state.0] as u64).sum();
        Memory {
            weights: self.resident().flat_map(|node| node.op.multiplied()).map(|matrix| matrix.size()).sum(),
            cache: self.graph.written_caches().map(cache_bytes).sum::<u64>()
                + states * self.capacity.slots() as u64,
            scratch: self.buffers.iter().map(|&length| 4 * length as u64).sum(),
        }
    }
}

/// The memory that a model needs, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The weights, in their quantized form.
    pub weights: u64,
    /// Keys and values, and recurrent state.
    pub cache: u64,
    /// Activations.
    pub scratch: u64,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [total, weights, cache, scratch] =
            [self.total(), self.weights, self.cache, self.scratch].map(human_bytes);
        write!(f, "{total} (weights {weights}, KV cache {cache}, activations {scratch})")
    }
}

impl std::iter::Sum for Memory {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            weights: sum.weights + part.weights,
            cache: sum.cache + part.cache,
            scratch: sum.scratch + part.scratch,
        })
    }
}

impl Memory {
    /// The sum of the parts.
    pub fn total(&self) -> u64 {
        self.weights + self.cache + self.scratch
    }
}
