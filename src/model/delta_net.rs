//! The gated DeltaNet block: a short convolution and a recurrence in place of attention.

use super::name::Name;
use super::net::{Cut, Net};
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
/// For each key head, its query, its key, its values and their gates.
const GROUPED: Name<'_> = Name::new("ssm_in", "linear_attn.in_proj_qkvz");
/// For each key head, its strengths and its decays.
const GROUPED_GATES: Name<'_> = Name::new("ssm_ba", "linear_attn.in_proj_ba");
const FILTERS: Name<'_> = Name::new("ssm_conv1d", "linear_attn.conv1d");
/// A folder has the logarithms of their negatives.
const RATES: Name<'_> = Name::new("ssm_a", "linear_attn.A_log");
const DECAY_BIAS: Name<'_> = Name::new("ssm_dt.bias", "linear_attn.dt_bias");
const NORM: Name<'_> = Name::new("ssm_norm", "linear_attn.norm");
const OUTPUT: Name<'_> = Name::new("ssm_out", "linear_attn.out_proj");

pub(super) struct DeltaNet {
    shape: DeltaShape,
    taps: usize,
    /// Whether its projections are Qwen3-Next's, which follow the key heads. GGUF then keeps the order of the value heads.
    is_grouped: bool,
    /// Of the result.
    pub gate: Activation,
}

impl DeltaNet {
    pub fn read(settings: &Settings<'_>, is_grouped: bool) -> Result<Self> {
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
        let in_turn = settings.is_gguf() && !is_grouped;
        let shape = DeltaShape { key_heads, value_heads, key_size, value_size, in_turn };
        Ok(Self { shape, taps: settings.size(TAPS)?, is_grouped, gate: Activation::Silu })
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let DeltaShape { key_heads, value_heads: heads, key_size, value_size, .. } = self.shape;
        let values = heads * value_size;
        let channels = 2 * key_heads * key_size + values;
        let [mixed, gate] = match net.tensors.peek(GROUPED, ".weight") {
            Some(_) if self.is_grouped => self.ungroup(net, input, [channels, values])?,
            _ => net.linear_pair(input, "attn_qkv_gate", [MIXED, GATE], [channels, values])?,
        };
        let [strength, decay] = if self.is_grouped {
            let run = heads / key_heads;
            let mut part =
                |kept| net.linear_part(input, GROUPED_GATES, 2 * heads, &[Cut { period: 2 * run, kept }]);
            [part(0..run)?, part(run..2 * run)?]
        } else {
            net.linear_pair(input, "ssm_beta_alpha", [STRENGTH, DECAY], [heads; 2])?
        };

        let filters = net.tensors.vector(FILTERS, ".weight", &[channels, self.taps])?;
        let mixed = net.graph.causal_conv(mixed, filters, None, true);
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
        let gated = net.graph.glu(gate, normed, self.gate);
        net.linear(gated, OUTPUT, net.width)
    }

    /// [`MIXED`] and [`GATE`], of those `widths`, from [`GROUPED`].
    fn ungroup(&self, net: &mut Net<'_>, input: ValueId, widths: [usize; 2]) -> Result<[ValueId; 2]> {
        let DeltaShape { key_heads, key_size, .. } = self.shape;
        let rows = widths[0] + widths[1];
        let stored = net.tensors.get(GROUPED, ".weight", &[rows, net.width])?;
        net.tensors.forget(GROUPED, ".weight");
        let edges = [0, key_size, 2 * key_size, widths[0] / key_heads, rows / key_heads];
        let of_all_heads = |ends: &[usize]| {
            let run = ends[0]..ends[1];
            (0..key_heads).flat_map(move |head| run.clone().map(move |row| head * edges[4] + row))
        };
        let ordered = stored.with_rows_in(edges.windows(2).flat_map(of_all_heads).collect());
        let mixed = net.linear_view(input, MIXED, ordered.pick_rows(rows, 0..widths[0]))?;
        Ok([mixed, net.linear_view(input, GATE, ordered.pick_rows(rows, widths[0]..rows))?])
    }

    pub fn write(&self, gguf: &mut Writer) {
        let DeltaShape { key_heads, value_heads, key_size, value_size, .. } = self.shape;
        gguf.set(KEY_HEADS, key_heads);
        gguf.set(VALUE_HEADS, value_heads);
        gguf.set(KEY_SIZE, key_size);
        gguf.set(VALUES, value_heads * value_size);
        gguf.set(TAPS, self.taps);
        if self.is_grouped {
            return;
        }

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
