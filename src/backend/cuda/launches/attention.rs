//! The KV cache and attention.

use super::Launches;
use crate::backend::cuda::kernel::{Fields, Launch, Source, fields};
use crate::backend::cuda::step::PARTIAL_ROWS;
use crate::graph::{Attention, CacheId, CacheType, Heads, Pairing, ValueId};

/// Larger heads would not fit a warp's registers.
const MOST_TILED_SIZE: usize = 256;

pub(super) fn scratch_bytes(op: &Attention) -> [usize; 3] {
    [4 * PARTIAL_ROWS * op.query.count * (op.query.size + 2), 0, 0]
}

impl Launches<'_> {
    pub(super) fn heads(&self, heads: &Heads) -> Fields {
        let rotation = heads.rotation.map(|id| &self.graph.rotations[id.0]);
        fields![
            fields![
                self.value(heads.input, heads.start),
                self.graph.width(heads.input),
                heads.count,
                heads.size
            ],
            self.norm(heads.norm.as_ref()),
            self.table(heads.rotation.map_or(0, |id| self.tables.angles[id.0])),
            rotation.map_or(0, |rotation| rotation.frequencies.len()),
            rotation.is_some_and(|rotation| rotation.pairing == Pairing::Adjacent),
        ]
    }

    fn cache(&self, id: CacheId) -> Fields {
        let cache = self.graph.cache(id);
        let [keys, values] = [0, 1].map(|side| {
            let kind = cache.types[side];
            fields![
                self.resident.caches[&id][side].at(0),
                kind.head_bytes(cache.head_size),
                kind == CacheType::Q8_0
            ]
        });
        let [positions, tables, step] =
            [self.tables.positions, self.tables.page_tables[cache.group], 0].map(|word| self.table(word));
        fields![keys, values, cache.heads, self.graph.window(id).unwrap_or(0), positions, tables, step]
    }

    pub(super) fn kv_write(&self, key: &Heads, value: &Heads, cache: CacheId) -> Launch {
        let grid = [self.sizes.tokens, key.count.div_ceil(Source::KvWrite.warps()), 2];
        Source::KvWrite.launch(
            "kv_write",
            grid,
            fields![self.heads(key), self.heads(value), self.cache(cache)],
        )
    }

    pub(super) fn attention(&self, op: &Attention, output: ValueId) -> Vec<Launch> {
        let (cache, sizes, Heads { count, size, .. }) = (self.graph.cache(op.cache), self.sizes, &op.query);
        let (count, size, sinks) = (*count, *size, self.vector_or_null(op.sinks.as_ref(), 0));
        let attention =
            fields![self.heads(&op.query), self.cache(op.cache), op.scale, sinks, self.value(output, 0)];
        let fits_tiles =
            size.is_multiple_of(32) && size <= MOST_TILED_SIZE && cache.types == [CacheType::F16; 2];
        if fits_tiles && !sizes.is_decoding && !sizes.invariant {
            let fields = fields![attention, self.table(self.tables.runs)];
            return vec![Source::AttentionTiled { size }.launch(
                "attention_tiled",
                [sizes.runs, count, size.div_ceil(128)],
                fields,
            )];
        }
        // A lane holds eight values of each query and of its sum, or more for heads over 256.
        let (sharing, splits) = (count / cache.heads, sizes.splits[cache.group]);
        let runs = sharing.div_ceil((4 / size.div_ceil(256)).max(1));
        let source = Source::Attention { size, queries: sharing.div_ceil(runs) };
        let fields = fields![attention, self.scratch(0), splits];
        let merge =
            (splits > 1).then(|| source.launch("attention_merge", [sizes.tokens, count, 1], fields.clone()));
        [source.launch("attention", [sizes.tokens, cache.heads * runs, splits], fields)]
            .into_iter()
            .chain(merge)
            .collect()
    }
}
