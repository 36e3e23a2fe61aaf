//! The attention block, with the options that families give it.

use super::adapters::Target;
use super::common::HeadSizes;
use super::name::Name;
use super::net::{Cut, Net};
use crate::Result;
use crate::graph::{Activation, CacheId, Mask, Rotation, Scores, Sparse, ValueId};

pub(super) const QUERY: Name<'_> = Name::new("attn_q", "self_attn.q_proj");
pub(super) const KEY: Name<'_> = Name::new("attn_k", "self_attn.k_proj");
pub(super) const VALUE: Name<'_> = Name::new("attn_v", "self_attn.v_proj");
pub(super) const OUTPUT: Name<'_> = Name::new("attn_output", "self_attn.o_proj");
pub(super) const QUERY_NORM: Name<'_> = Name::new("attn_q_norm", "self_attn.q_norm");
pub(super) const KEY_NORM: Name<'_> = Name::new("attn_k_norm", "self_attn.k_norm");
const HEAD_GATE: Name<'_> = Name::new("attn_gate", "self_attn.gate_proj");
/// transformers renames it so as it loads, and can save either.
const RENAMED_GATE: Name<'_> = Name::new("attn_gate", "self_attn.g_proj");
const SINKS: Name<'_> = Name::new("attn_sinks.weight", "self_attn.sinks");

/// What a family calls the block's matrices.
#[derive(Clone, Copy)]
pub(super) struct Names {
    /// Q, K and V.
    pub apart: [Name<'static>; 3],
    /// All three in one matrix, which is used if it is there.
    pub joined: Name<'static>,
    pub output: Name<'static>,
}

impl Names {
    /// llama.cpp's converter joins Q, K and V on request.
    pub const USUAL: Self =
        Self { apart: [QUERY, KEY, VALUE], joined: Name::gguf("attn_qkv"), output: OUTPUT };
}

/// A layer's Q, K and V.
#[derive(Clone, Copy)]
pub(super) struct Projections {
    names: Names,
    widths: [usize; 3],
}

impl Projections {
    /// Each head has `query_rows` rows of Q.
    pub fn new(names: Names, heads: HeadSizes, query_rows: usize) -> Self {
        Self { names, widths: [heads.queries * query_rows, heads.keys * heads.size, heads.keys * heads.size] }
    }

    pub fn query(self, net: &mut Net<'_>, input: ValueId, cut: Option<Cut>) -> Result<ValueId> {
        self.project(net, input, 0, cut)
    }

    pub fn key(self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        self.project(net, input, 1, None)
    }

    pub fn value(self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        self.project(net, input, 2, None)
    }

    fn project(self, net: &mut Net<'_>, input: ValueId, index: usize, cut: Option<Cut>) -> Result<ValueId> {
        let Self { names, widths } = self;
        if net.tensors.peek(names.joined, ".weight").is_none() {
            return net.linear_part(input, names.apart[index], widths[index], cut.as_slice());
        }
        let start = widths[..index].iter().sum();
        let period = widths.iter().sum();
        let cuts: Vec<_> =
            [Cut { period, kept: start..start + widths[index] }].into_iter().chain(cut).collect();
        let product = net.linear_part(input, names.joined, period, &cuts)?;
        net.adapt(product, input, Target { name: names.apart[index], rows: widths[index], cuts: &cuts[1..] })
    }
}

/// A layer's keys and values, as queries find them.
#[derive(Clone, Copy)]
pub(super) enum Memory {
    Cached(CacheId),
    /// A model that attends both ways takes each text whole, and keeps nothing.
    InBatch {
        key: ValueId,
        value: ValueId,
        head_size: usize,
        window: Option<usize>,
    },
}

impl Memory {
    /// The `window` is transformers': so many positions up to a token's own, or in a model that attends both ways,
    /// so many on each side.
    pub fn new(
        net: &mut Net<'_>,
        key: ValueId,
        value: ValueId,
        head_size: usize,
        window: Option<usize>,
    ) -> Self {
        match net.common.mask {
            Mask::Causal | Mask::BidirectionalInWindows => {
                Self::Cached(net.graph.kv_write(key, value, head_size, window))
            }
            Mask::Bidirectional => {
                Self::InBatch { key, value, head_size, window: window.map(|side| side.saturating_add(1)) }
            }
        }
    }

    pub fn attend(self, net: &mut Net<'_>, query: ValueId, scores: Scores) -> ValueId {
        match self {
            Self::Cached(cache) => net.graph.attention(query, cache, scores),
            Self::InBatch { key, value, head_size, window } => {
                net.graph.cacheless_attention([query, key, value], head_size, window, scores)
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Attention<'a> {
    pub names: Names,
    pub heads: HeadSizes,
    /// Its growth applies to queries alone.
    pub rotation: Option<&'a Rotation>,
    /// See [`Memory::new`].
    pub window: Option<usize>,
    pub scale: f32,
    /// See [`Scores`].
    pub soft_cap: Option<f32>,
    pub sinks: bool,
    pub sparse: Option<Sparse>,
    pub norms: Option<Norms>,
    pub gate: Option<Gate>,
}

/// Of Q and K.
#[derive(Clone, Copy)]
pub(super) struct Norms {
    pub names: [Name<'static>; 2],
    /// Whether each head is normalized by itself, or all together.
    pub by_head: bool,
}

impl Norms {
    pub const BY_HEAD: Self = Self { names: [QUERY_NORM, KEY_NORM], by_head: true };
}

/// What gates the result, by its sigmoid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gate {
    /// Each query head is followed by a gate for each of its values.
    InQuery,
    /// A projection gives one for each head.
    ByHead,
}

impl<'a> Attention<'a> {
    pub fn new(heads: HeadSizes, rotation: Option<&'a Rotation>) -> Self {
        Self {
            names: Names::USUAL,
            heads,
            rotation,
            window: None,
            scale: 1.0 / (heads.size as f32).sqrt(),
            soft_cap: None,
            sinks: false,
            sparse: None,
            norms: None,
            gate: None,
        }
    }

    pub fn apply(self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let HeadSizes { queries, size, .. } = self.heads;
        let period = if self.gate == Some(Gate::InQuery) { 2 * size } else { size };
        let projections = Projections::new(self.names, self.heads, period);
        let mut query = projections.query(net, input, Some(Cut { period, kept: 0..size }))?;
        let mut key = projections.key(net, input)?;
        let value = projections.value(net, input)?;
        if let Some(Norms { names, by_head }) = self.norms {
            for (heads, name) in [&mut query, &mut key].into_iter().zip(names) {
                *heads =
                    net.norm_by_runs(*heads, name, if by_head { size } else { net.graph.width(*heads) })?;
            }
        }
        if let Some(rotation) = self.rotation {
            query = net.graph.rope(query, size, rotation);
            key = net.graph.rope(key, size, &Rotation { growth: None, ..rotation.clone() });
        }
        let memory = Memory::new(net, key, value, size, self.window);
        let sinks = self.sinks.then(|| net.tensors.vector(SINKS, "", &[queries])).transpose()?;
        let scores = Scores { scale: self.scale, soft_cap: self.soft_cap, sinks, sparse: self.sparse };
        let mut attended = memory.attend(net, query, scores);
        if let Some(gate) = self.gate {
            let gate = match gate {
                Gate::InQuery => projections.query(net, input, Some(Cut { period, kept: size..period }))?,
                Gate::ByHead if net.tensors.peek(RENAMED_GATE, ".weight").is_some() => {
                    net.linear(input, RENAMED_GATE, queries)?
                }
                Gate::ByHead => net.linear(input, HEAD_GATE, queries)?,
            };
            attended = net.graph.glu(gate, attended, Activation::Sigmoid);
        }
        net.linear(attended, self.names.output, net.width)
    }
}
