//! The ops on heads: rotation, the cache write and attention.

use std::collections::HashSet;
use std::ops::Range;

use wgpu::Buffer;

use super::{Call, Lowering};
use crate::backend::wgpu::Work;
use crate::backend::wgpu::context::Context;
use crate::backend::wgpu::dispatch::Launch;
use crate::backend::wgpu::step::{FEW_TOKENS, MOST_KEYS_A_SPLIT, MOST_QUERIES, MOST_SPLITS, Sizes};
use crate::error::{Result, ensure};
use crate::graph::{
    Attention, Cache, CacheId, CacheType, Heads, KvSource, PAGE, Pairing, Plan, Store, ValueId,
};

/// A workgroup of attention.wgsl keeps at least four queries in 8 KiB of its memory.
const LARGEST_HEAD: usize = 512;
/// A latent is longer than its values, which decide how the invocations share the work.
const LARGEST_KEY: usize = 640;
/// Tokens times splits: enough to fill a large GPU with a batch of any size.
const PARTIAL_ROWS: usize = 2 * MOST_SPLITS;

/// Some of a cache's heads, as many as fit a binding.
#[derive(Clone)]
pub(super) struct CacheShard {
    heads: Range<usize>,
    pub keys: Buffer,
    /// A stand-in, where they are in the keys.
    values: Buffer,
}

/// The rows and the bytes of the buffer of partial softmaxes that all layers share. It also holds the scores of blocks.
pub(in crate::backend::wgpu) fn partials(plan: &Plan, binding_limit: u64) -> (usize, u64) {
    let row_bytes = |op: &Attention| 4 * (op.query.count * (2 + plan.graph.attended(op).sizes[1])) as u64;
    let row_bytes = plan.graph.attentions().map(row_bytes).max().unwrap_or(4);
    let most_splits = plan.capacity.context.div_ceil(PAGE).min(MOST_SPLITS);
    let for_splits =
        (plan.capacity.tokens * most_splits).min(PARTIAL_ROWS).min((binding_limit / row_bytes) as usize);
    let for_passes = if plan.capacity.context > MOST_KEYS_A_SPLIT { plan.capacity.tokens } else { 0 };
    let rows = for_splits.max(for_passes);
    (rows, (rows as u64 * row_bytes).max(super::sparse::score_bytes(plan)))
}

/// The bytes that hold the keys and values of attention without a cache, while it runs.
pub(in crate::backend::wgpu) fn cacheless_bytes(plan: &Plan) -> u64 {
    let cacheless = plan.graph.attentions().filter(|op| matches!(op.source, KvSource::Batch { .. }));
    let shapes: HashSet<Cache> = cacheless.map(|op| plan.graph.attended(op)).collect();
    shapes.into_iter().map(|cache| plan.slots_of(cache) as u64 * cache.position_bytes()).sum()
}

/// How many of a cache's heads fit a binding, however it grows.
pub(in crate::backend::wgpu) fn heads_a_shard(context: &Context, plan: &Plan, cache: Cache) -> Result<usize> {
    for (size, largest) in cache.sizes.into_iter().zip([LARGEST_KEY, LARGEST_HEAD]).rev() {
        ensure!(
            size <= largest,
            Unsupported[Cpu],
            "heads of {size} values are more than the GPU kernels take ({largest}). Use the CPU"
        );
    }
    let [key_bytes, value_bytes] = cache.head_bytes();
    let fitting = context.binding_limit / key_bytes.max(value_bytes) as u64;
    let name = &context.info.name;
    let needed = plan.most_slots_of(cache) as u64;
    let is_cacheless = cache.group >= plan.graph.windows.len();
    ensure!(
        needed <= fitting || is_cacheless,
        OutOfMemory[Context],
        "{name} binds at most {fitting} positions of KV cache, but {needed} are needed. Use a smaller context"
    );
    ensure!(
        needed <= fitting,
        OutOfMemory[Batch],
        "{name} binds the keys of at most {fitting} tokens, but a step needs {needed}. Use a smaller micro-batch"
    );
    Ok((fitting / needed) as usize)
}

impl Lowering<'_> {
    /// Adds what shaders/parts/heads.wgsl reads: a `Heads` parameter for each operand, and `vectors`, which
    /// holds `first` and then the operands' norms. The kernel reads only operands of `size`.
    pub(super) fn with_heads(
        &self,
        mut call: Call,
        size: usize,
        operands: &[(&'static str, &Heads)],
        first: &[f32],
    ) -> Call {
        let mut vectors = first.to_vec();
        for (operand, &(name, heads)) in operands.iter().enumerate() {
            let rotation = heads.rotation.map(|id| &self.graph.rotations[id.0]);
            let words = [
                operand,
                self.graph.width(heads.input),
                heads.start,
                rotation.map_or(0, |rotation| rotation.frequencies.len()),
                rotation.is_some_and(|rotation| rotation.pairing == Pairing::Adjacent).into(),
                heads.rotation.map_or(0, |id| id.0),
                heads.norm.as_ref().map_or(usize::MAX, |_| vectors.len()),
                heads.norm.as_ref().map_or(0, |norm| norm.epsilon.to_bits() as usize),
            ];
            call = call.parameter(name, &words.map(|word| word as u32));
            vectors.extend(heads.norm.iter().flat_map(|norm| norm.weight.iter()));
        }
        call.constant("HEAD_SIZE", size).reads("vectors", self.vectors(&vectors))
    }

    pub(super) fn rope(&mut self, heads: &Heads, output: ValueId) {
        let call = self
            .with_heads(self.call("rope"), heads.size, &[("heads", heads)], &[])
            .reads("input", self.buffer(heads.input));
        self.push_by_element(call, output);
    }

    /// With the constants of shaders/parts/cache.wgsl.
    pub(super) fn cache_call(&self, kernel: &'static str, cache: Cache) -> Call {
        let [keys, values] = cache.types.map(|kind| kind == CacheType::Q8_0);
        self.call(kernel)
            .flag("KEY_BYTES", keys)
            .flag("VALUE_BYTES", values)
            .constant("VALUE_SIZE", cache.sizes[1])
    }

    fn allocate_cache(&self, cache: Cache) -> Result<Vec<CacheShard>> {
        let most = heads_a_shard(self.context, self.plan, cache)?;
        let shard = |first: usize| {
            let heads = first..cache.heads.min(first + most);
            let slots = (heads.len() * self.plan.slots_of(cache)) as u64;
            let [keys, values] =
                cache.head_bytes().map(|bytes| self.context.try_storage((slots * bytes as u64).max(16)));
            Ok(CacheShard { heads, keys: keys?, values: values? })
        };
        (0..cache.heads).step_by(most).map(shard).collect()
    }

    pub(super) fn kv_write(&mut self, key: &Heads, value: &Heads, id: CacheId) -> Result<()> {
        let cache = self.graph.cache(id);
        let shards = self.allocate_cache(cache)?;
        self.write_pages(key, value, cache, &shards);
        let sides = if cache.values_in_keys { 1 } else { 2 };
        for buffer in shards.iter().flat_map(|shard| [&shard.keys, &shard.values].into_iter().take(sides)) {
            let page_bytes = buffer.size() / self.plan.pages[cache.group] as u64;
            self.program.lasting.push((Store::Pages(cache.group), buffer.clone(), page_bytes));
        }
        self.caches.insert(id, shards);
        Ok(())
    }

    fn write_pages(&mut self, key: &Heads, value: &Heads, cache: Cache, shards: &[CacheShard]) {
        // The kernel is compiled for one size of head.
        let sides = if cache.values_in_keys { 1 } else { 2 };
        let sides_a_dispatch = if key.size == value.size { sides } else { 1 };
        for shard in shards {
            for first_side in (0..sides).step_by(sides_a_dispatch) {
                let size = cache.sizes[first_side];
                let call = self.cache_call("kv_write", Cache { sizes: [size; 2], ..cache });
                let call = (self.with_heads(call, size, &[("key", key), ("value", value)], &[]))
                    .count("group", cache.group)
                    .count("first_head", shard.heads.start)
                    .count("cache_heads", shard.heads.len())
                    .count("first_side", first_side)
                    .reads("key_input", self.buffer(key.input))
                    .reads("value_input", self.buffer(value.input))
                    .writes("keys", &shard.keys)
                    .writes("values", &shard.values);
                let heads = shard.heads.len();
                self.push(call, move |sizes| Launch::once([heads, sizes.tokens, sides_a_dispatch]));
            }
        }
    }

    /// The pages that an op reads. Without a cache, this adds the dispatches that fill them.
    fn pages_of(&mut self, op: &Attention) -> Result<Vec<CacheShard>> {
        let (key, value) = match &op.source {
            KvSource::Cache(id) => return Ok(self.caches[id].clone()),
            KvSource::Batch { key, value, .. } => (key, value),
        };
        let cache = self.graph.attended(op);
        let shards = self.cacheless.remove(&cache).map_or_else(|| self.allocate_cache(cache), Ok)?;
        self.write_pages(key, value, cache, &shards);
        self.cacheless.insert(cache, shards.clone());
        Ok(shards)
    }

    /// The kernels for an op, each with the queries of its workgroup, and whether the last is on cooperative matrices.
    fn attention_kernels(&self, op: &Attention) -> (Vec<(Call, usize)>, bool) {
        let capabilities = self.tuning.capabilities;
        let cache = self.graph.attended(op);
        let size = cache.sizes[0].max(cache.sizes[1]);
        let slices = size.min(LARGEST_HEAD).div_ceil(4).next_power_of_two().max(2);
        let most_quads = if capabilities.is_software { 1 } else { LARGEST_HEAD / 4 / slices };
        let in_f32 = |quads: usize| {
            // Every invocation should have some eight values of a key.
            let busy = if capabilities.is_software { 1 } else { slices / 2 };
            let workgroup = (quads * (PAGE * busy).max(slices)).clamp(64, 256);
            let call = (self.cache_call("attention", cache))
                .flag("SOFTWARE", capabilities.is_software)
                .flag("VALUES_IN_KEYS", cache.values_in_keys)
                .flag("CAPPED", op.scores.soft_cap.is_some())
                .constant("WORKGROUP", workgroup)
                .constant("QUADS", quads)
                .constant("SLICES", slices.max(workgroup / (PAGE * quads)));
            (call, 4 * quads)
        };
        let mut kernels: Vec<_> =
            [1, 2, 4].into_iter().filter(|&quads| quads <= most_quads).map(in_f32).collect();

        let variant = self.tuning.of(Work::Attention);
        // Its queries and keys or values, then its weights and scores.
        let bytes = 144 * size.next_multiple_of(32) + 7696;
        let has_matrices = variant.uses_matrices()
            && cache.types == [CacheType::F16; 2]
            && cache.sizes == [size; 2]
            && !cache.values_in_keys
            && op.scores.soft_cap.is_none()
            && op.scores.sparse.is_none()
            && bytes <= capabilities.workgroup_bytes;
        if has_matrices {
            let call = self.with_matrices(self.cache_call("attention_cooperative", cache));
            kernels
                .push((call.constant("WORKGROUP", 4 * capabilities.widest).variant(variant), MOST_QUERIES));
        }
        (kernels, has_matrices)
    }

    pub(super) fn attention(&mut self, op: &Attention, output: ValueId) -> Result<()> {
        let cache = self.graph.attended(op);
        let [key_size, value_size] = cache.sizes;
        let heads_a_key = op.query.count / cache.heads;
        let (kernels, has_matrices) = self.attention_kernels(op);
        let most_in_f32 = kernels[kernels.len() - 1 - usize::from(has_matrices)].1;
        let wanted_queries = move |sizes: &Sizes| match sizes.longest_span {
            _ if sizes.invariant => 4,
            tokens if tokens > FEW_TOKENS && has_matrices => MOST_QUERIES,
            tokens => (tokens * heads_a_key).next_power_of_two().clamp(4, most_in_f32),
        };
        for shard in self.pages_of(op)? {
            let cache_heads = shard.heads.len();
            let heads = shard.heads.len() * heads_a_key;
            let with_partials = |this: &Self, call: Call| {
                call.count("group", cache.group)
                    .count("first_query_head", shard.heads.start * heads_a_key)
                    .count("heads", heads)
                    .count("width", this.graph.width(output))
                    .writes("partials", &this.partials)
                    .writes("output", this.buffer(output))
            };
            for (call, queries) in kernels.clone() {
                let call = self.with_heads(
                    call,
                    key_size,
                    &[("query", &op.query)],
                    op.scores.sinks.as_deref().unwrap_or_default(),
                );
                let call = with_partials(self, self.with_chosen(call, op.scores.sparse))
                    .flag("SINKS", op.scores.sinks.is_some())
                    .constant("HEADS_A_KEY", heads_a_key)
                    .count("cache_heads", cache_heads)
                    .count("window", self.graph.window(op).unwrap_or(usize::MAX).min(i32::MAX as usize))
                    .float("scale", op.scores.scale)
                    .float("soft_cap", op.scores.soft_cap.unwrap_or(0.0))
                    .reads("input", self.buffer(op.query.input))
                    .reads("keys", &shard.keys)
                    .reads("values", if cache.values_in_keys { &shard.keys } else { &shard.values })
                    .repeated_up_to(self.plan.capacity.context.div_ceil(MOST_KEYS_A_SPLIT));
                self.push(call, move |sizes| {
                    let division = sizes.divisions[cache.group];
                    let tiles = (sizes.longest_span * heads_a_key).div_ceil(queries);
                    let launch = Launch {
                        workgroups: [tiles, sizes.spans, cache_heads * division.splits],
                        repeats: division.passes,
                        work: (sizes.tokens * heads) as u64
                            * (key_size + value_size) as u64
                            * (division.splits * division.keys_a_split) as u64,
                    };
                    launch.only_if(queries == wanted_queries(sizes))
                });
            }
            let lanes = if self.tuning.capabilities.is_software { 1 } else { 8 };
            let call =
                self.call("attention_merge").constant("VALUE_SIZE", value_size).constant("LANES", lanes);
            self.push(with_partials(self, call), move |sizes| {
                Launch::once([value_size.div_ceil(32), sizes.tokens, heads])
                    .only_if(sizes.divisions[cache.group].splits > 1)
            });
        }
        Ok(())
    }
}
