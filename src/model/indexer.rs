//! The indexer of sparse attention: small heads of its own, which choose the blocks of positions that are attended to.

use super::name::Name;
use super::net::Net;
use super::pattern;
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::format::Array;
use crate::graph::{Rotation, Sparse, ValueId};

const HEADS: Name<'_> = Name::new("attention.indexer.head_count", "indexer_n_heads");
const SIZE: Name<'_> = Name::new("attention.indexer.key_length", "indexer_head_dim");
/// In positions.
const BUDGET: Name<'_> = Name::new("attention.indexer.top_k", "indexer_budget");
/// GGUF lists it for each layer.
const BLOCK: Name<'_> = Name::new("attention.compress_ratios", "indexer_compress_ratio");
const LARGEST_BLOCK: usize = 256;

const JOINED: Name<'_> = Name::folder("self_attn.indexer.index_qk_proj");
const PROJECTIONS: [Name<'_>; 2] = [Name::gguf("indexer.q_proj"), Name::gguf("indexer.k_proj")];
const QUERY_NORM: Name<'_> = Name::new("indexer.q_norm", "self_attn.indexer.q_layernorm");
const KEY_NORM: Name<'_> = Name::new("indexer.k_norm", "self_attn.indexer.k_layernorm");

pub(super) struct Indexer {
    heads: usize,
    size: usize,
    budget: usize,
    block: usize,
}

impl Indexer {
    /// Of a model whose `layer` is the first that attends.
    pub fn read(settings: &Settings<'_>, layer: usize, layers: usize) -> Result<Self> {
        settings.expect(Name::folder("indexer_kv_heads"), 1usize)?;
        let (budget, block) = (settings.size(BUDGET)?, settings.layer_size(BLOCK, layer)?);
        ensure!(
            budget.is_multiple_of(block)
                && block <= LARGEST_BLOCK
                && pattern::sizes(settings, BLOCK, layers)?.iter().all(|own| [0, block].contains(own)),
            InvalidModel,
            "the model is corrupt: its layers cannot choose {budget} positions in blocks of {block}. Download or convert \
             it again"
        );
        Ok(Self { heads: settings.size(HEADS)?, size: settings.size(SIZE)?, budget, block })
    }

    pub fn write(&self, gguf: &mut Writer, recurrent: &[bool]) {
        gguf.set(HEADS, self.heads);
        gguf.set(SIZE, self.size);
        gguf.set(BUDGET, self.budget);
        gguf.set(
            BLOCK,
            Array::Int(recurrent.iter().map(|&own| if own { 0 } else { self.block as i64 }).collect()),
        );
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId, rotation: &Rotation) -> Result<Sparse> {
        let Self { size, block, .. } = *self;
        ensure!(
            2 * rotation.frequencies.len() <= size,
            InvalidModel,
            "the model is corrupt: its indexer's heads of {size} values are smaller than their rotation. Download or \
             convert it again"
        );
        let rows = self.heads * size;
        let [query, key] = if net.is_gguf() {
            [net.linear(input, PROJECTIONS[0], rows)?, net.linear(input, PROJECTIONS[1], size)?]
        } else {
            let both = net.tensors.get(JOINED, ".weight", &[rows + size, net.width])?;
            let query = net.linear_view(input, PROJECTIONS[0], both.pick_rows(rows + size, 0..rows))?;
            [query, net.linear_view(input, PROJECTIONS[1], both.pick_rows(rows + size, rows..rows + size))?]
        };
        let query = net.norm_by_runs(query, QUERY_NORM, size)?;
        let query = net.graph.rope(query, size, rotation);
        // At a block's last position, this is the mean of its keys. It turns as its first position does.
        let mean = net.graph.causal_conv(key, vec![1.0 / block as f32; size * block].into(), None, false);
        let key = net.norm(mean, KEY_NORM)?;
        let key = net.graph.rope(key, size, &Rotation { lag: block - 1, ..rotation.clone() });
        Ok(net.graph.choose_keys(query, key, block, self.budget / block))
    }
}
