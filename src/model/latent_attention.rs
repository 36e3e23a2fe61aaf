//! Latent attention: all heads take their keys and values from one narrow vector, which is all that the cache holds.
//!
//! The matrix that would widen it to a head's key is applied to the query instead, and the one for its value to the
//! result. A cached key is the rotated part that all heads share, and then the latent.

use super::attention::{OUTPUT, QUERY};
use super::common::{Common, HeadSizes, KEY_SIZE, VALUE_SIZE};
use super::name::Name;
use super::net::Net;
use super::rope::{Rope, RopeStyle};
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::{Matrix, Norm, Part, Rotation, Scores, ValueId};
use crate::quant::Format;

const QUERY_RANK: Name<'_> = Name::new("attention.q_lora_rank", "q_lora_rank");
const LATENT: Name<'_> = Name::new("attention.kv_lora_rank", "kv_lora_rank");
const ROTATED: Name<'_> = Name::new("rope.dimension_count", "qk_rope_head_dim");
/// GGUF counts the rotated part too.
const HEAD_KEY: Name<'_> = Name::new("attention.key_length_mla", "qk_nope_head_dim");
const HEAD_VALUE: Name<'_> = Name::new("attention.value_length_mla", "v_head_dim");

const QUERY_DOWN: Name<'_> = Name::new("attn_q_a", "self_attn.q_a_proj");
const QUERY_NORM: Name<'_> = Name::new("attn_q_a_norm", "self_attn.q_a_layernorm");
const QUERY_UP: Name<'_> = Name::new("attn_q_b", "self_attn.q_b_proj");
const DOWN: Name<'_> = Name::new("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa");
const NORM: Name<'_> = Name::new("attn_kv_a_norm", "self_attn.kv_a_layernorm");
/// For each head, the rows of its key and of its value. Newer GGUF files have the next two in its place.
const UP: Name<'_> = Name::new("attn_kv_b", "self_attn.kv_b_proj");
const KEY_UP: Name<'_> = Name::gguf("attn_k_b");
const VALUE_UP: Name<'_> = Name::gguf("attn_v_b");

/// Of both norms, whatever the model's others have.
const EPSILON: f32 = 1e-6;

pub(super) struct LatentAttention {
    heads: usize,
    query_rank: Option<usize>,
    latent: usize,
    /// The parts of a head's query that do not turn, and that do.
    still: usize,
    rotated: usize,
    value_size: usize,
    pairs_neighbours: bool,
    pub rope: Rope,
}

impl LatentAttention {
    /// It gives `common` the heads of the cache.
    pub fn read(settings: &Settings<'_>, common: &mut Common) -> Result<Self> {
        let (latent, rotated) = (settings.size(LATENT)?, settings.size(ROTATED)?);
        let is_older = settings.is_gguf() && settings.peek(HEAD_KEY).is_none();
        let [key, value] = if is_older { [KEY_SIZE, VALUE_SIZE] } else { [HEAD_KEY, HEAD_VALUE] };
        let still = settings.size(key)?.saturating_sub(if settings.is_gguf() { rotated } else { 0 });
        ensure!(
            still > 0,
            InvalidModel,
            "the model is corrupt: its keys have no more than their {rotated} rotated values. Download or convert it again"
        );
        settings.confirm(VALUE_SIZE, latent);
        common.heads = HeadSizes::new(common.heads.queries, 1, latent + rotated)?;
        if common.promised_biases.contains(&OUTPUT) {
            common.promised_biases = vec![QUERY_DOWN, DOWN, OUTPUT];
        }
        let pairs_neighbours = settings.non_null(Name::folder("rope_interleave"))?.unwrap_or(true);
        let style =
            RopeStyle { has_strength: true, has_tenth: true, pairs_neighbours, ..RopeStyle::default() };
        Ok(Self {
            heads: common.heads.queries,
            query_rank: settings.size_unless_zero(QUERY_RANK)?,
            latent,
            still,
            rotated,
            value_size: settings.size(value)?,
            pairs_neighbours,
            rope: Rope::read(settings, rotated, style)?,
        })
    }

    pub fn write(&self, gguf: &mut Writer) {
        let Self { latent, still, rotated, .. } = *self;
        gguf.set(QUERY_RANK, self.query_rank.unwrap_or(0));
        gguf.set(LATENT, latent);
        gguf.set(VALUE_SIZE, latent);
        gguf.set(HEAD_KEY, still + rotated);
        gguf.set(HEAD_VALUE, self.value_size);
        self.rope.write(gguf);
        if self.pairs_neighbours {
            return;
        }
        for (name, first) in [(QUERY, still), (QUERY_UP, still), (DOWN, latent)] {
            let source = move |index: usize, _| match (index % (first + rotated)).checked_sub(first) {
                Some(within) => index - within + within % 2 * (rotated / 2) + within / 2,
                None => index,
            };
            gguf.reorder(name, ".weight", source);
            gguf.reorder(name, ".bias", source);
        }
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId, rotation: &Rotation) -> Result<ValueId> {
        let Self { heads, latent, still, rotated, .. } = *self;
        let step = still + rotated;
        let query = match self.query_rank {
            Some(rank) => {
                let narrow = net.linear(input, QUERY_DOWN, rank)?;
                let normed = norm(net, narrow, QUERY_NORM)?;
                net.linear(normed, QUERY_UP, heads * step)?
            }
            None => net.linear(input, QUERY, heads * step)?,
        };
        let [narrow, shared] = net.linear_split(input, DOWN, [latent, rotated])?;
        let normed = norm(net, narrow, NORM)?;
        let key = net.graph.join(&[shared, normed].map(|part| net.graph.whole_rows(part)), 1);
        let key = net.graph.rope(key, rotated + latent, &Rotation { growth: None, ..rotation.clone() });
        let cache = net.graph.key_write(key, latent);

        let [key_up, value_up] = self.widening(net)?;
        let graph = &mut net.graph;
        let absorbed =
            graph.head_mat_mul(Part { input: query, start: 0, length: still, step }, heads, key_up);
        let turning = Part { input: query, start: still, length: rotated, step };
        let query = graph.join(&[turning, graph.whole_rows(absorbed)], heads);
        let query = graph.rope(query, rotated + latent, rotation);
        let scale = self.rope.score_factor() / (step as f64).sqrt();
        let attended = graph.attention(query, cache, Scores::scaled(scale as f32));

        let values = graph.head_mat_mul(
            Part { input: attended, start: 0, length: latent, step: latent },
            heads,
            value_up,
        );
        let values = graph.join(&[graph.whole_rows(values)], heads);
        net.linear(values, OUTPUT, net.width)
    }

    /// For each head, the transposed matrix of its key, and the matrix of its value.
    fn widening(&self, net: &mut Net<'_>) -> Result<[Matrix; 2]> {
        let Self { heads, latent, still, value_size, .. } = *self;
        let shapes = [vec![heads, latent, still], vec![heads, value_size, latent]];
        let [keys, values] = if net.tensors.peek(KEY_UP, ".weight").is_some() {
            [
                net.tensors.get(KEY_UP, ".weight", &shapes[0])?,
                net.tensors.get(VALUE_UP, ".weight", &shapes[1])?,
            ]
            .map(Tensor::clone)
        } else {
            let period = still + value_size;
            let both = net.tensors.get(UP, ".weight", &[heads * period, latent])?;
            net.tensors.forget(UP, ".weight");
            let views =
                [transposed(both.pick_rows(period, 0..still), still), both.pick_rows(period, still..period)];
            for ((name, shape), view) in [KEY_UP, VALUE_UP].into_iter().zip(shapes).zip(&views) {
                net.tensors.record(name, ".weight", Tensor { shape, ..view.clone() });
            }
            views
        };
        Ok([net.matrix(keys, KEY_UP)?, net.matrix(values, VALUE_UP)?])
    }
}

fn norm(net: &mut Net<'_>, input: ValueId, name: Name<'_>) -> Result<ValueId> {
    let weight = net.norm_weight(name, net.graph.width(input))?;
    Ok(net.graph.rms_norm(input, Norm { weight, epsilon: EPSILON }))
}

/// Each run of `height` rows, transposed. Blocks cannot be, so quantized ones become F16.
fn transposed(source: Tensor, height: usize) -> Tensor {
    let width = source.columns();
    let format =
        if [Format::F32, Format::BF16].contains(&source.format) { source.format } else { Format::F16 };
    let rows = source.rows() / height * width;
    let name = source.name.clone();
    let view = Tensor::computed(&name, [rows, height], move |rows| {
        let first = rows.start / width;
        let stored = source.values(first * height..rows.end.div_ceil(width) * height)?;
        let column =
            |row: usize| stored[(row / width - first) * height * width + row % width..].iter().step_by(width);
        Ok(rows.flat_map(|row| column(row).take(height)).copied().collect())
    });
    view.in_format(format)
}
