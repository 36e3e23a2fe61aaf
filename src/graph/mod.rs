//! The graph that every back end runs.
//!
//! A value is a flat `[rows, width]` array of f32, where the rows are a batch's tokens or its outputs.

mod batch;
mod builder;
mod cache;
mod display;
mod fusion;
mod gather;
mod given;
mod hosted;
mod op;
mod pick;
mod plan;
mod recurrent;
mod rotation;
mod sparse;
mod split;
mod subgraph;
#[cfg(test)]
mod tests;
mod traffic;
mod weights;

pub(crate) use batch::{Batch, Earlier, Embeddings, Mask, PAGE, Place, Span, Store};
pub(crate) use cache::Cache;
pub use cache::CacheType;
pub(crate) use gather::{Gather, Input, Ngrams};
pub(crate) use given::{AdapterColumns, Given};
pub(crate) use hosted::Hosted;
pub(crate) use op::{
    Activation, Attention, Experts, Heads, Join, KvSource, MatMul, Norm, Op, Part, Route, Scores,
    SigmoidRouting, Unary,
};
pub(crate) use pick::{Penalty, Pick};
pub use plan::Memory;
pub(crate) use plan::{Capacity, Plan};
pub(crate) use recurrent::{CausalConv, DeltaShape, GatedDelta, ScanShape, StateSpace};
pub(crate) use rotation::{Pairing, Rotation};
pub(crate) use sparse::{ChooseKeys, Sparse};
pub(crate) use subgraph::Subgraph;
pub(crate) use weights::{Matrix, Vector};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct ValueId(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheId(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RotationId(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StateId(pub usize);

/// The number of rows, which only a batch makes known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rows {
    Tokens,
    /// So many for each token: one for each expert that it chose.
    Choices(usize),
    /// So many for each token: one for each head, which has a matrix of its own.
    Heads(usize),
    Outputs,
}

impl Rows {
    pub fn count(self, tokens: usize, outputs: usize) -> usize {
        match self {
            Self::Tokens | Self::Choices(_) | Self::Heads(_) => tokens * self.per_token(),
            Self::Outputs => outputs,
        }
    }

    pub fn per_token(self) -> usize {
        if let Self::Choices(count) | Self::Heads(count) = self { count } else { 1 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub rows: Rows,
    pub width: usize,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    /// Of width 0 where the op only writes a cache.
    pub output: ValueId,
    pub layer: usize,
}

/// What a model's graph may give, with a row for each of a batch's outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Output {
    /// A row of [`Op::TopK`].
    Ranked,
    Logits,
    /// Pooled, and not yet scaled to length 1.
    Embedding,
    /// A reranker's logit for each label.
    Scores,
}

/// Nodes in the order that they run.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub shapes: Vec<Shape>,
    pub caches: Vec<Cache>,
    /// For each cache group, how many positions a token sees, itself included; `None` for all before it.
    pub windows: Vec<Option<usize>>,
    /// The windows of attention without a cache. Each is a further group, whose pages last only for the op.
    pub cacheless_windows: Vec<Option<usize>>,
    pub rotations: Vec<Rotation>,
    /// The floats that each recurrent op keeps for a sequence. They count as zero at position 0.
    pub states: Vec<usize>,
    /// Values that come with the batch, from the stage before.
    pub inputs: Vec<ValueId>,
    /// Values that may be read after a batch.
    pub outputs: Vec<ValueId>,
    /// Those of the whole model, by name.
    pub named: Vec<(Output, ValueId)>,
    /// The layer that new nodes belong to.
    pub layer: usize,
}

impl Graph {
    pub fn shape(&self, value: ValueId) -> Shape {
        self.shapes[value.0]
    }

    pub fn width(&self, value: ValueId) -> usize {
        self.shape(value).width
    }

    /// Makes a value one of the outputs.
    pub fn expose(&mut self, name: Output, value: ValueId) {
        self.outputs.push(value);
        self.named.push((name, value));
    }

    pub fn output(&self, name: Output) -> Option<ValueId> {
        self.named.iter().find(|(other, _)| *other == name).map(|&(_, value)| value)
    }

    /// 0 if the model lacks it.
    pub fn output_width(&self, name: Output) -> usize {
        self.output(name).map_or(0, |value| self.width(value))
    }

    pub fn cache(&self, cache: CacheId) -> Cache {
        self.caches[cache.0]
    }

    /// The window of every group: those of the caches, and then the cacheless ones.
    pub fn group_windows(&self) -> impl Iterator<Item = Option<usize>> {
        self.windows.iter().chain(&self.cacheless_windows).copied()
    }

    /// The cache that an op reads. Without one, what a device that works on pages would put in its place.
    pub fn attended(&self, op: &Attention) -> Cache {
        match &op.source {
            KvSource::Cache(cache) => self.cache(*cache),
            KvSource::Batch { key, value, window } => {
                let own = self.cacheless_windows.iter().position(|other| other == window);
                Cache {
                    heads: key.count,
                    sizes: [key.size, value.size],
                    group: self.windows.len() + own.expect("listed when the op was added"),
                    types: [CacheType::F16; 2],
                    values_in_keys: false,
                }
            }
        }
    }

    pub fn window(&self, op: &Attention) -> Option<usize> {
        match op.source {
            KvSource::Cache(cache) => self.windows[self.cache(cache).group],
            KvSource::Batch { window, .. } => window,
        }
    }

    /// The most tokens of a step: a GPU has a workgroup for each row of a value, and at most 65,535.
    pub fn most_tokens(&self) -> usize {
        let rows_a_token = self.shapes.iter().map(|shape| shape.rows.per_token()).max().unwrap_or(1);
        Capacity::MOST_TOKENS.min(usize::from(u16::MAX) / rows_a_token).max(1)
    }

    /// Sets how the keys and the values of every cache are stored.
    pub fn store_caches_as(&mut self, [keys, values]: [CacheType; 2]) {
        // Keys without values only choose others, and are few.
        for cache in self.caches.iter_mut().filter(|cache| cache.sizes[1] > 0) {
            cache.types = [keys, if cache.values_in_keys { keys } else { values }];
        }
    }

    /// How many tokens [`Span::before`] must have.
    pub fn look_back(&self) -> usize {
        let ngrams = self.gathers().filter_map(|(gather, _)| gather.ngrams.as_ref());
        let lags = self.rotations.iter().map(|rotation| rotation.lag);
        ngrams.map(|ngrams| ngrams.multipliers.len() - 1).chain(lags).max().unwrap_or(0)
    }

    /// The length beyond which a sequence [is long](Span::is_long).
    pub fn short_length(&self) -> Option<usize> {
        self.rotations.iter().find_map(|rotation| Some(rotation.long.as_ref()?.0))
    }

    /// The caches that these nodes write. A part of a graph lists the other parts' caches too.
    pub fn written_caches(&self) -> impl Iterator<Item = CacheId> {
        self.nodes.iter().filter_map(|node| node.op.written_cache())
    }

    pub fn used_states(&self) -> impl Iterator<Item = StateId> {
        self.nodes.iter().filter_map(|node| node.op.state())
    }

    /// Each with its output.
    pub fn gathers(&self) -> impl Iterator<Item = (&Gather, ValueId)> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Gather(gather) => Some((gather, node.output)),
            _ => None,
        })
    }

    /// Each with its output.
    pub fn givens(&self) -> impl Iterator<Item = (&Given, ValueId)> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Given(given) => Some((given, node.output)),
            _ => None,
        })
    }

    /// The matrices in which rows are looked up.
    pub fn tables(&self) -> impl Iterator<Item = &Matrix> {
        self.gathers().map(|(gather, _)| &gather.table)
    }

    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Attention(attention) => Some(attention),
            _ => None,
        })
    }

    /// The matrices of every product.
    pub fn multiplied(&self) -> impl Iterator<Item = &Matrix> {
        self.nodes.iter().flat_map(|node| node.op.multiplied())
    }
}
