//! The ops on heads: rotation, the cache write and attention.

use std::ops::Range;

use wgpu::Buffer;

use super::{Call, FLOATS, Lowering};
use crate::backend::wgpu::context::Context;
use crate::backend::wgpu::dispatch::Launch;
use crate::backend::wgpu::step::{FEW_TOKENS, MOST_KEYS_A_SPLIT, MOST_SPLITS};
use crate::error::{Result, ensure};
use crate::graph::{Attention, CacheId, CacheType, Heads, Op, Pairing, Plan, Store, ValueId};

/// A chunk of each for every invocation of attention.wgsl's workgroup.
const LARGEST_HEAD: usize = 8 * 64;
const CHUNKS: &str = "array<vec4u>";
/// Invocations write different words of one unit, and writing a part of a vector may write all of it.
const WRITTEN_CHUNKS: &str = "array<array<u32, 4>>";

/// Some of a cache's heads, as many as fit a binding.
#[derive(Clone)]
pub(super) struct CacheShard {
    heads: Range<usize>,
    keys: Buffer,
    values: Buffer,
}

/// The rows and the bytes of the buffer of partial softmaxes that all layers share.
pub(in crate::backend::wgpu) fn partials(plan: &Plan, binding_limit: u64) -> (usize, u64) {
    let row_bytes = plan.graph.nodes.iter().map(|node| match &node.op {
        Op::Attention(attention) => 4 * (attention.query.count * (2 + attention.query.size)) as u64,
        _ => 4,
    });
    let row_bytes = row_bytes.max().unwrap_or(4);
    let for_splits =
        (FEW_TOKENS.min(plan.capacity.tokens) * MOST_SPLITS).min((binding_limit / row_bytes) as usize);
    let for_passes = if plan.capacity.context > MOST_KEYS_A_SPLIT { plan.capacity.tokens } else { 0 };
    let rows = for_splits.max(for_passes);
    (rows, rows as u64 * row_bytes)
}

/// How many of a cache's heads fit a binding.
pub(in crate::backend::wgpu) fn heads_a_shard(context: &Context, plan: &Plan, id: CacheId) -> Result<usize> {
    let (cache, name) = (plan.graph.cache(id), &context.info.name);
    ensure!(
        cache.head_size <= LARGEST_HEAD,
        Unsupported,
        "heads of {} values are more than the GPU kernels take ({LARGEST_HEAD}). Use --device cpu",
        cache.head_size
    );
    let sizes = cache.types.map(|kind| kind.head_bytes(cache.head_size) as u64);
    let slot_bytes = sizes[0].max(sizes[1]);
    let head_bytes = plan.slots(id) as u64 * slot_bytes;
    let most = (context.binding_limit / head_bytes) as usize;
    ensure!(
        most > 0,
        OutOfMemory,
        "{name} binds at most {} positions of KV cache, but {} are needed. Use a smaller context (-c)",
        context.binding_limit / slot_bytes,
        plan.slots(id)
    );
    Ok(most)
}

impl<'a> Lowering<'a> {
    /// Adds what shaders/parts/heads.wgsl reads: a `Heads` parameter for each operand, and `vectors`, which
    /// holds `first` and then the operands' norms.
    fn with_heads(&self, mut call: Call, operands: &[(&'static str, &Heads)], first: &[f32]) -> Call {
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
            call = call.parameter(name, "Heads", &words.map(|word| word as u32));
            vectors.extend(heads.norm.iter().flat_map(|norm| norm.weight.iter()));
        }
        call.parts(&["heads"]).constant("HEAD_SIZE", operands[0].1.size).reads(
            "vectors",
            FLOATS,
            self.vectors(&vectors),
        )
    }

    pub(super) fn rope(&mut self, heads: &Heads, output: ValueId) {
        let call = self.with_heads(self.call("rope", &[]), &[("heads", heads)], &[]).reads(
            "input",
            FLOATS,
            self.buffer(heads.input),
        );
        self.push_by_element(call, output);
    }

    /// Adds shaders/parts/cache.wgsl, and its flags.
    fn cache_call(&self, kernel: &'static str, id: CacheId) -> Call {
        let [keys, values] = self.graph.cache(id).types.map(|kind| kind == CacheType::Q8_0);
        self.call(kernel, &["cache"]).flag("KEY_BYTES", keys).flag("VALUE_BYTES", values)
    }

    fn allocate_cache(&self, id: CacheId) -> Result<Vec<CacheShard>> {
        let (cache, most) = (self.graph.cache(id), heads_a_shard(self.context, self.plan, id)?);
        let sizes = cache.types.map(|kind| kind.head_bytes(cache.head_size) as u64);
        let shard = |first: usize| {
            let heads = first..cache.heads.min(first + most);
            let [keys, values] =
                sizes.map(|size| self.context.storage((heads.len() * self.plan.slots(id)) as u64 * size));
            CacheShard { heads, keys, values }
        };
        Ok((0..cache.heads).step_by(most).map(shard).collect())
    }

    /// The attention that can write a cache itself, by its output, with the keys and values: the first to read
    /// the cache, if they lie beside its queries. Otherwise they may be gone by then.
    fn writer_of(&self, id: CacheId) -> Option<(ValueId, &'a Heads, &'a Heads)> {
        let (key, value) = self.graph.nodes.iter().find_map(|node| match &node.op {
            Op::KvWrite { key, value, cache } if *cache == id => Some((key, value)),
            _ => None,
        })?;
        let (output, input) = self.graph.nodes.iter().find_map(|node| match &node.op {
            Op::Attention(attention) if attention.cache == id => Some((node.output, attention.query.input)),
            _ => None,
        })?;
        (key.input == input && value.input == input).then_some((output, key, value))
    }

    pub(super) fn kv_write(&mut self, key: &Heads, value: &Heads, id: CacheId) -> Result<()> {
        let shards = self.allocate_cache(id)?;
        for shard in &shards {
            let call = self
                .with_heads(self.cache_call("kv_write", id), &[("key", key), ("value", value)], &[])
                .count("group", self.graph.cache(id).group)
                .count("first_head", shard.heads.start)
                .count("cache_heads", shard.heads.len())
                .reads("key_input", FLOATS, self.buffer(key.input))
                .reads("value_input", FLOATS, self.buffer(value.input))
                .writes("keys", WRITTEN_CHUNKS, &shard.keys)
                .writes("values", WRITTEN_CHUNKS, &shard.values);
            let workgroups = (shard.heads.len() * key.size.div_ceil(8)).div_ceil(64);
            let has_writer = self.writer_of(id).is_some();
            self.push(call, move |sizes| {
                Launch::once([workgroups, sizes.tokens, 1]).only_if(!(has_writer && sizes.attention_writes()))
            });
            let group = self.graph.cache(id).group;
            for buffer in [&shard.keys, &shard.values] {
                let page_bytes = buffer.size() / self.plan.pages[group] as u64;
                self.program.lasting.push((Store::Pages(group), buffer.clone(), page_bytes));
            }
        }
        self.caches.insert(id, shards);
        Ok(())
    }

    pub(super) fn attention(&mut self, op: &Attention, output: ValueId) {
        let (cache, size) = (self.graph.cache(op.cache), op.query.size);
        let heads_a_key = op.query.count / cache.heads;
        // Queries fill 8 KiB of workgroup memory at most.
        let most_quads = self.context.tuning.query_quads.min(LARGEST_HEAD / size.next_multiple_of(8));
        let written = self.writer_of(op.cache).filter(|&(writer, ..)| writer == output);
        let has_writes = written.is_some();
        let variants: Vec<_> = (1..=most_quads)
            .flat_map(|quads| {
                [(quads, None)].into_iter().chain(written.map(|written| (quads, Some(written))))
            })
            .collect();
        for shard in self.caches[&op.cache].clone() {
            let (cache_heads, heads) = (shard.heads.len(), shard.heads.len() * heads_a_key);
            let with_partials = |this: &Self, call: Call| {
                call.count("group", cache.group)
                    .count("first_query_head", shard.heads.start * heads_a_key)
                    .count("heads", heads)
                    .count("width", this.graph.width(output))
                    .writes("partials", FLOATS, &this.partials)
                    .writes("output", FLOATS, this.buffer(output))
            };
            for &(quads, written) in &variants {
                let mut call = self.cache_call("attention", op.cache).parts(&["cache_read", "partials"]);
                let (mut operands, writes) = (vec![("query", &op.query)], written.is_some());
                if let Some((_, key, value)) = written {
                    call = call.parts(&["kv_write"]);
                    operands.extend([("key", key), ("value", value)]);
                }
                let chunks = if writes { WRITTEN_CHUNKS } else { CHUNKS };
                let call = self.with_heads(call, &operands, op.sinks.as_deref().unwrap_or_default());
                let call = (with_partials(self, call).constant("QUADS", quads))
                    .flag("WRITES", writes)
                    .count("first_head", shard.heads.start)
                    .flag("SINKS", op.sinks.is_some())
                    .constant("HEADS_A_KEY", heads_a_key)
                    .constant("TEAM", size.div_ceil(8).next_power_of_two())
                    .count("cache_heads", cache_heads)
                    .count("window", self.graph.window(op.cache).unwrap_or(usize::MAX).min(i32::MAX as usize))
                    .float("scale", op.scale)
                    .reads("input", FLOATS, self.buffer(op.query.input))
                    .bind("keys", chunks, writes, &shard.keys)
                    .bind("values", chunks, writes, &shard.values)
                    .repeated_up_to(self.plan.capacity.context.div_ceil(MOST_KEYS_A_SPLIT));
                self.push(call, move |sizes| {
                    let (division, queries) =
                        (sizes.divisions[cache.group], sizes.longest_span * heads_a_key);
                    let launch = Launch {
                        workgroups: [queries.div_ceil(4 * quads), sizes.spans, cache_heads * division.splits],
                        repeats: division.passes,
                        work: (sizes.tokens * heads * 2 * size) as u64
                            * (division.splits * division.keys_a_split) as u64,
                    };
                    let wanted = if sizes.invariant { 1 } else { queries.div_ceil(4).min(most_quads) };
                    launch.only_if(quads == wanted && writes == (has_writes && sizes.attention_writes()))
                });
            }
            let call =
                with_partials(self, self.call("attention_merge", &["partials"]).constant("HEAD_SIZE", size));
            self.push(call, move |sizes| {
                Launch::once([(heads * size).div_ceil(64), sizes.tokens, 1])
                    .only_if(sizes.divisions[cache.group].splits > 1)
            });
        }
    }
}
