//! The attention block, with the options that families give it.

use super::net::{Cut, Net};
use super::settings::{HeadSettings, Names};
use crate::Result;
use crate::graph::{Activation, Rotation, ValueId};

const QUERY: Names<'_> = ["attn_q", "self_attn.q_proj"];
pub(super) const KEY: Names<'_> = ["attn_k", "self_attn.k_proj"];
pub(super) const VALUE: Names<'_> = ["attn_v", "self_attn.v_proj"];
/// All three in one matrix, which llama.cpp's converter writes on request.
pub(super) const JOINED: Names<'_> = ["attn_qkv", ""];
pub(super) const OUTPUT: Names<'_> = ["attn_output", "self_attn.o_proj"];
pub(super) const QUERY_NORM: Names<'_> = ["attn_q_norm", "self_attn.q_norm"];
pub(super) const KEY_NORM: Names<'_> = ["attn_k_norm", "self_attn.k_norm"];

/// The widths of a layer's Q, K and V.
#[derive(Clone, Copy)]
pub(super) struct Projections([usize; 3]);

impl Projections {
    /// Each head has `query_rows` rows of Q.
    pub fn new(heads: HeadSettings, query_rows: usize) -> Self {
        Self([heads.queries * query_rows, heads.keys * heads.size, heads.keys * heads.size])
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
        let Self(widths) = self;
        if net.tensors.find(JOINED, ".weight").is_none() {
            return net.linear_part(input, [QUERY, KEY, VALUE][index], widths[index], cut.as_slice());
        }
        let (start, total) = (widths[..index].iter().sum(), widths.iter().sum());
        let cuts: Vec<Cut> = [(total, start..start + widths[index])].into_iter().chain(cut).collect();
        net.linear_part(input, JOINED, total, &cuts)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Attention<'a> {
    pub heads: HeadSettings,
    /// Its growth applies to queries alone.
    pub rotation: &'a Rotation,
    pub window: Option<usize>,
    pub scale: f32,
    /// Whether each head of Q and K is normalized.
    pub head_norms: bool,
    pub sinks: bool,
    /// Whether each query head is followed by as many values that gate its result.
    pub gated: bool,
}

impl<'a> Attention<'a> {
    pub fn new(heads: HeadSettings, rotation: &'a Rotation) -> Self {
        let scale = 1.0 / (heads.size as f32).sqrt();
        Self { heads, rotation, window: None, scale, head_norms: false, sinks: false, gated: false }
    }

    pub fn apply(self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let HeadSettings { queries, size, .. } = self.heads;
        let period = if self.gated { 2 * size } else { size };
        let projections = Projections::new(self.heads, period);
        let mut query = projections.query(net, input, Some((period, 0..size)))?;
        let mut key = projections.key(net, input)?;
        let value = projections.value(net, input)?;
        if self.head_norms {
            query = net.norm_by_runs(query, QUERY_NORM, size)?;
            key = net.norm_by_runs(key, KEY_NORM, size)?;
        }
        let query = net.graph.rope(query, size, self.rotation);
        let key = net.graph.rope(key, size, &Rotation { growth: None, ..self.rotation.clone() });
        let cache = net.graph.kv_write(key, value, size, self.window);
        let sinks =
            self.sinks.then(|| net.tensors.vector(["attn_sinks.weight", "self_attn.sinks"], "", &[queries]));
        let mut attended = net.graph.attention(query, cache, self.scale, sinks.transpose()?);
        if self.gated {
            let gate = projections.query(net, input, Some((period, size..period)))?;
            attended = net.graph.glu(gate, attended, Activation::Sigmoid);
        }
        net.linear(attended, OUTPUT, net.width)
    }
}
