//! The attention block, with the options that families give it.

use super::net::Net;
use super::settings::{HeadSettings, Names};
use crate::Result;
use crate::graph::{Activation, Rotation, ValueId};

pub(super) const QUERY: Names<'_> = ["attn_q", "self_attn.q_proj"];
pub(super) const KEY: Names<'_> = ["attn_k", "self_attn.k_proj"];
pub(super) const VALUE: Names<'_> = ["attn_v", "self_attn.v_proj"];
pub(super) const OUTPUT: Names<'_> = ["attn_output", "self_attn.o_proj"];
pub(super) const QUERY_NORM: Names<'_> = ["attn_q_norm", "self_attn.q_norm"];
pub(super) const KEY_NORM: Names<'_> = ["attn_k_norm", "self_attn.k_norm"];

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
        let HeadSettings { queries, keys, size } = self.heads;
        let period = if self.gated { 2 * size } else { size };
        let mut query = net.linear_part(input, QUERY, queries * period, period, 0..size)?;
        let mut key = net.linear(input, KEY, keys * size)?;
        let value = net.linear(input, VALUE, keys * size)?;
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
            let gate = net.linear_part(input, QUERY, queries * period, period, size..period)?;
            attended = net.graph.glu(gate, attended, Activation::Sigmoid);
        }
        net.linear(attended, OUTPUT, net.width)
    }
}
