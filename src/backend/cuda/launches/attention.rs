//! The KV cache and attention.

use super::Launches;
use crate::backend::cuda::driver::Pointer;
use crate::backend::cuda::kernel::{Fields, Launch, Source, fields};
use crate::backend::cuda::step::PARTIAL_ROWS;
use crate::graph::{Attention, Cache, CacheId, CacheType, Capacity, Heads, KvSource, Pairing, Plan, ValueId};

/// Larger heads would not fit a warp's registers.
const MOST_TILED_SIZE: usize = 256;

/// Partial results, and then the keys and the values of an op without a cache.
pub(super) fn scratch_bytes(plan: &Plan, op: &Attention) -> [usize; 3] {
    let cache = plan.graph.attended(op);
    let slots = if matches!(op.source, KvSource::Batch { .. }) { plan.slots_of(cache) } else { 0 };
    let [keys, values] = cache.head_bytes().map(|bytes| slots * cache.heads * bytes);
    [4 * PARTIAL_ROWS * op.query.count * (op.query.size + 2), keys, values]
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
            self.table(heads.rotation.map_or(0, |id| self.layout.angles[id.0])),
            rotation.map_or(0, |rotation| rotation.frequencies.len()),
            rotation.is_some_and(|rotation| rotation.pairing == Pairing::Adjacent),
        ]
    }

    pub(super) fn cache(&self, id: CacheId) -> Fields {
        self.pages(self.graph.cache(id), self.resident.caches[&id].each_ref().map(|buffer| buffer.at(0)))
    }

    fn pages(&self, cache: Cache, buffers: [Pointer; 2]) -> Fields {
        let [keys, values] = [0, 1].map(|side| {
            fields![buffers[side], cache.head_bytes()[side], cache.types[side] == CacheType::Q8_0]
        });
        let window = self.graph.group_windows().nth(cache.group).flatten().unwrap_or(usize::MAX);
        let page_tables = self.layout.page_tables + cache.group * self.sizes.spans;
        let [step, spans, tables] = [0, self.layout.spans, page_tables].map(|word| self.table(word));
        // The table of rows is the step's first.
        fields![keys, values, cache.heads, window.min(Capacity::MOST_CONTEXT), step, spans, tables, step]
    }

    pub(super) fn kv_write(&self, key: &Heads, value: &Heads, pages: Fields) -> Launch {
        let grid = [self.sizes.tokens, key.count.div_ceil(Source::KvWrite.warps()), 2];
        Source::KvWrite.launch("kv_write", grid, fields![self.heads(key), self.heads(value), pages])
    }

    pub(super) fn attention(&self, op: &Attention, output: ValueId) -> Vec<Launch> {
        match &op.source {
            KvSource::Cache(id) => self.attend(op, self.cache(*id), output),
            KvSource::Batch { key, value, .. } => {
                let pages = self.pages(self.graph.attended(op), [self.scratch(1), self.scratch(2)]);
                let write = self.kv_write(key, value, pages.clone());
                [write].into_iter().chain(self.attend(op, pages, output)).collect()
            }
        }
    }

    fn attend(&self, op: &Attention, pages: Fields, output: ValueId) -> Vec<Launch> {
        let cache = self.graph.attended(op);
        let sizes = self.sizes;
        let Heads { count, size, .. } = op.query;
        let sinks = self.vector_or_null(op.scores.sinks.as_ref(), 0);
        let attention = fields![self.heads(&op.query), pages, op.scores.scale, sinks, self.value(output, 0)];
        let fits_tiles =
            size.is_multiple_of(32) && size <= MOST_TILED_SIZE && cache.types == [CacheType::F16; 2];
        if fits_tiles && !sizes.is_decoding && !sizes.invariant {
            let fields = fields![attention, self.table(self.layout.launches)];
            return vec![Source::AttentionTiled { size }.launch(
                "attention_tiled",
                [sizes.runs, count, size.div_ceil(128)],
                fields,
            )];
        }
        // A lane holds eight values of each query and of its sum, or more for heads over 256.
        let sharing = count / cache.heads;
        let splits = sizes.splits[cache.group];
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
