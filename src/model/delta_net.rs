//! The gated DeltaNet block: a short convolution and a recurrence in place of attention.

use super::adapters::Target;
use super::name::Name;
use super::net::Net;
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::graph::{Activation, DeltaShape, ValueId};

const KEY_HEADS: Name<'_> = Name::new("ssm.group_count", "linear_num_key_heads");
const VALUE_HEADS: Name<'_> = Name::new("ssm.time_step_rank", "linear_num_value_heads");
const KEY_SIZE: Name<'_> = Name::new("ssm.state_size", "linear_key_head_dim");
/// Of all heads in GGUF, and of one in a folder.
const VALUES: Name<'_> = Name::new("ssm.inner_size", "linear_value_head_dim");
const TAPS: Name<'_> = Name::new("ssm.conv_kernel", "linear_conv_kernel_dim");

const MIXED: Name<'_> = Name::new("attn_qkv", "linear_attn.in_proj_qkv");
const GATE: Name<'_> = Name::new("attn_gate", "linear_attn.in_proj_z");
const STRENGTH: Name<'_> = Name::new("ssm_beta", "linear_attn.in_proj_b");
const DECAY: Name<'_> = Name::new("ssm_alpha", "linear_attn.in_proj_a");
const FILTERS: Name<'_> = Name::new("ssm_conv1d", "linear_attn.conv1d");
/// A folder has the logarithms of their negatives.
const RATES: Name<'_> = Name::new("ssm_a", "linear_attn.A_log");
const DECAY_BIAS: Name<'_> = Name::new("ssm_dt.bias", "linear_attn.dt_bias");
const NORM: Name<'_> = Name::new("ssm_norm", "linear_attn.norm");
const OUTPUT: Name<'_> = Name::new("ssm_out", "linear_attn.out_proj");

pub(super) struct DeltaNet {
    shape: DeltaShape,
    taps: usize,
}

impl DeltaNet {
    pub fn read(settings: &Settings<'_>) -> Result<Self> {
        let key_heads = settings.size(KEY_HEADS)?;
        let value_heads = settings.size(VALUE_HEADS)?;
        let key_size = settings.size(KEY_SIZE)?;
        let value_size = settings.size(VALUES)? / if settings.is_gguf() { value_heads } else { 1 };
        ensure!(
            value_heads.is_multiple_of(key_heads) && value_size > 0,
            InvalidModel,
            "the model is corrupt: it cannot have {key_heads} key heads and {value_heads} value heads of \
             {value_size} values. Download or convert it again"
        );
        let shape = DeltaShape { key_heads, value_heads, key_size, value_size, in_turn: settings.is_gguf() };
        Ok(Self { shape, taps: settings.size(TAPS)? })
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let DeltaShape { key_heads, value_heads: heads, key_size, value_size, .. } = self.shape;
        let values = heads * value_size;
        let channels = 2 * key_heads * key_size + values;
        let [mixed, gate] = two_projections(net, input, "attn_qkv_gate", [MIXED, GATE], [channels, values])?;
        let [strength, decay] = two_projections(net, input, "ssm_beta_alpha", [STRENGTH, DECAY], [heads; 2])?;

        let filters = net.tensors.vector(FILTERS, ".weight", &[channels, self.taps])?;
        let mixed = net.graph.causal_conv(mixed, filters);
        let mut rates = net.tensors.vector(RATES, "", &[heads])?;
        if !net.is_gguf() {
            rates = rates.iter().map(|logarithm| -logarithm.exp()).collect();
            net.tensors.record_vector(RATES, "", &[heads], &rates);
        }
        let decay_bias = net.tensors.vector(DECAY_BIAS, "", &[heads])?;
        let recalled = net.graph.gated_delta(mixed, [decay, strength], [rates, decay_bias], self.shape);

        // Whatever the model's other norms do, this one stores its weight as it is.
        let weight = net.tensors.vector(NORM, ".weight", &[value_size])?;
        let normed = net.norm_with(recalled, weight);
        let gated = net.graph.glu(gate, normed, Activation::Silu);
        net.linear(gated, OUTPUT, net.width)
    }

    pub fn write(&self, gguf: &mut Writer) {
        let DeltaShape { key_heads, value_heads, key_size, value_size, .. } = self.shape;
        gguf.set(KEY_HEADS, key_heads);
        gguf.set(VALUE_HEADS, value_heads);
        gguf.set(KEY_SIZE, key_size);
        gguf.set(VALUES, value_heads * value_size);
        gguf.set(TAPS, self.taps);

        // See `DeltaShape::in_turn`. The value heads, of `size` each, are the last of `length`.
        let in_turn = |size: usize| {
            move |index: usize, length: usize| {
                let start = length - value_heads * size;
                let Some(within) = index.checked_sub(start) else { return index };
                let head = within / size % key_heads * (value_heads / key_heads) + within / size / key_heads;
                start + head * size + within % size
            }
        };
        for name in [MIXED, GATE, FILTERS] {
            gguf.reorder(name, ".weight", in_turn(value_size));
        }
        for (name, suffix) in [(DECAY, ".weight"), (STRENGTH, ".weight"), (DECAY_BIAS, ""), (RATES, "")] {
            gguf.reorder(name, suffix, in_turn(1));
        }
        gguf.reorder_columns(OUTPUT, in_turn(value_size));
    }
}

/// Newer GGUF files keep the two as one matrix, called `joined`.
fn two_projections(
    net: &mut Net<'_>,
    input: ValueId,
    joined: &str,
    names: [Name<'_>; 2],
    widths: [usize; 2],
) -> Result<[ValueId; 2]> {
    if net.tensors.peek(Name::gguf(joined), ".weight").is_some() {
        let products = net.linear_pair(input, Name::gguf(joined), widths)?;
        let mut adapted = |index: usize| {
            net.adapt(products[index], input, Target { name: names[index], rows: widths[index], cuts: &[] })
        };
        return Ok([adapted(0)?, adapted(1)?]);
    }
    Ok([net.linear(input, names[0], widths[0])?, net.linear(input, names[1], widths[1])?])
}
