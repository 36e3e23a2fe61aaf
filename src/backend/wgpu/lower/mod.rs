//! Turns a plan's nodes into dispatches.

mod attention;
mod product;
mod product_kernels;
mod recurrent;
mod rows;
mod sparse;

use std::collections::HashMap;

use wgpu::Buffer;

use self::attention::CacheShard;
pub(super) use self::attention::{cacheless_bytes, heads_a_shard, partials};
pub(super) use self::product::prepared_bytes;
pub(super) use self::recurrent::state_bytes;
use super::Tuning;
use super::constants::Region;
use super::context::Context;
use super::dispatch::{Call, Dispatch, Launch, record};
use super::step::{self, Sizes, Splitting};
use super::streaming::Streamer;
use super::weights::{Shard, Stack};
use crate::Remedy;
use crate::Result;
use crate::backend::layout;
use crate::graph::{
    Activation, Batch, Cache, CacheId, Gather, Graph, Matrix, Op, Place, Plan, Store, ValueId,
};

/// Beyond this size a table that no product shares stays on the host: a step reads only a row of it.
const LARGEST_OWN_TABLE: u64 = 64 << 20;

/// Everything that a plan has on the device.
pub(super) struct Program {
    pub step: Buffer,
    pub buffers: Vec<Buffer>,
    dispatches: Vec<Dispatch>,
    /// Where each node's dispatches start, and then where the last end.
    starts: Vec<usize>,
    /// Embeddings that the host looks up, and uploads before the first dispatch.
    pub host_tables: Vec<(Gather, ValueId)>,
    /// The value that a batch's embeddings go to, if its other rows are looked up on the device.
    embedded: Option<ValueId>,
    pub splitting: Splitting,
    pub streamer: Option<Streamer>,
    /// The buffers that last between batches, and the bytes of one page or slot in each.
    lasting: Vec<(Store, Buffer, u64)>,
}

impl Program {
    /// Each buffer that holds a part of a place, with that part's offset and size.
    pub fn parts_of(&self, place: Place) -> impl Iterator<Item = (&Buffer, u64, u64)> + Clone {
        let own = self.lasting.iter().filter(move |(store, ..)| *store == place.store);
        own.map(move |(_, buffer, size)| (buffer, u64::from(place.index) * size, *size))
    }

    /// Writes a batch's embeddings to the rows that the lookup leaves alone. Few steps have any, so the upload buffer
    /// keeps no room for them.
    pub fn stage_embeddings(&self, context: &Context, plan: &Plan, batch: &Batch) {
        let Some(value) = self.embedded else { return };
        let width = plan.graph.width(value);
        let stride = width.next_multiple_of(4);
        for given in &batch.embeddings {
            let mut padded = vec![0.0; given.rows.len() * stride];
            for (target, row) in padded.chunks_mut(stride).zip(given.values.chunks(width)) {
                target[..width].copy_from_slice(row);
            }
            let offset = 4 * (given.rows.start * stride) as u64;
            context.stage(&self.buffers[plan.buffer(value)], offset, bytemuck::cast_slice(&padded));
        }
    }

    /// Moves each cache to a buffer of the plan's pages. One at a time, so that little memory is held twice.
    pub async fn resize(&mut self, context: &Context, plan: &Plan) -> Result<()> {
        for (store, buffer, page_bytes) in &mut self.lasting {
            let Store::Pages(group) = *store else { continue };
            let bytes = plan.pages[group] as u64 * *page_bytes;
            if bytes == buffer.size() {
                continue;
            }
            let resized = context.try_storage(bytes)?;
            let mut encoder = context.encoder();
            encoder.copy_buffer_to_buffer(buffer, 0, &resized, 0, bytes.min(buffer.size()));
            // The next step's receipt then proves the copy. That step writes its own description over the stamp.
            let stamp = context.receipt().stamp_copies(&mut encoder, &self.step, 0);
            context.stage(&self.step, 0, &stamp.to_le_bytes());
            record(context, &mut encoder, &[], None);
            context.submit(encoder);
            self.dispatches.iter_mut().for_each(|dispatch| dispatch.rebind(context, buffer, &resized));
            *buffer = resized;
            context.flush().await?;
        }
        Ok(())
    }

    pub fn dispatches_of<'a>(&'a self, nodes: &'a [usize]) -> impl Iterator<Item = &'a Dispatch> {
        nodes.iter().flat_map(|&node| &self.dispatches[self.starts[node]..self.starts[node + 1]])
    }
}

struct Lowering<'a> {
    context: &'a Context,
    tuning: Tuning,
    plan: &'a Plan,
    graph: &'a Graph,
    program: Program,
    /// Embedding tables on the device, which a tied head shares.
    tables: Vec<(Matrix, Vec<Shard>)>,
    caches: HashMap<CacheId, Vec<CacheShard>>,
    /// What stands in for a cache while an op without one runs. Layers of one shape share it.
    cacheless: HashMap<Cache, Vec<CacheShard>>,
    partials: Buffer,
    prepared: Buffer,
    /// For each route, its choices sorted by expert.
    sorted: HashMap<ValueId, Buffer>,
}

/// The embedding tables that are uploaded for their lookups alone. A token that the device picks must find them all.
pub(super) fn own_tables(plan: &Plan, binding_limit: u64) -> impl Iterator<Item = &Matrix> {
    let largest = if plan.capacity.overlaps { u64::MAX } else { LARGEST_OWN_TABLE.min(binding_limit) };
    let tables = plan.graph.gathers().filter(|(op, _)| op.ngrams.is_none()).map(|(op, _)| &op.table);
    tables.filter(move |table| !is_tied(&plan.graph, table) && table.size() <= largest)
}

/// Whether an embedding table is on the device, and not looked up on the host.
pub(super) fn holds_table(plan: &Plan, table: &Matrix, binding_limit: u64) -> bool {
    is_tied(&plan.graph, table) || own_tables(plan, binding_limit).any(|own| own.is(table))
}

/// Whether the tables that would stay on the host are small enough beside the weights to be worth overlapping steps.
pub(super) fn can_hold_all_tables(graph: &Graph) -> bool {
    let large = graph.tables().filter(|table| !is_tied(graph, table) && table.size() > LARGEST_OWN_TABLE);
    graph.gathers().all(|(op, _)| op.ngrams.is_none())
        && 6 * large.map(Matrix::size).sum::<u64>() <= graph.multiplied().map(Matrix::size).sum()
}

fn is_tied(graph: &Graph, table: &Matrix) -> bool {
    graph.multiplied().any(|matrix| matrix.is(table))
}

pub(super) async fn lower(context: &Context, tuning: Tuning, plan: &Plan) -> Result<Program> {
    let (partial_rows, partial_bytes) = attention::partials(plan, context.binding_limit);
    let allocate = |bytes| {
        context
            .bindable(bytes, "a batch", "a smaller micro-batch", Remedy::Batch)
            .and_then(|bytes| context.try_storage(bytes))
    };
    let program = Program {
        step: allocate(4 * step::most_words(plan) as u64)?,
        buffers: plan.buffers.iter().map(|&length| allocate(4 * length as u64)).collect::<Result<_>>()?,
        dispatches: vec![],
        starts: vec![0],
        lasting: vec![],
        host_tables: vec![],
        embedded: None,
        splitting: Splitting::new(partial_rows, tuning.capabilities.is_software),
        streamer: Streamer::new(context, plan).await?,
    };
    let graph = &plan.graph;
    let partials = allocate(partial_bytes)?;
    let mut lowering = Lowering {
        context,
        tuning,
        plan,
        graph,
        program,
        tables: vec![],
        caches: HashMap::new(),
        cacheless: HashMap::new(),
        partials,
        prepared: allocate(prepared_bytes(plan, tuning))?,
        sorted: HashMap::new(),
    };
    for (index, node) in graph.nodes.iter().enumerate() {
        let output = node.output;
        match &node.op {
            _ if plan.hosted.streams_from.is_none() && plan.hosted.block_of(index).is_some() => {}
            Op::Gather(op) => lowering.gather(op, output).await?,
            // It is uploaded with the batch.
            Op::Given(_) => {}
            Op::Pool { input } => lowering.pool(*input, output),
            Op::SelectOutputs { input } => lowering.copy(*input, 0, output),
            Op::MatMul(product) => lowering.mat_mul(product, output).await?,
            Op::Slice { input, start } => lowering.copy(*input, *start, output),
            Op::Join(join) => lowering.join(join, output),
            Op::Sum { input, of_runs, factor } => lowering.sum(*input, *of_runs, *factor, output),
            Op::RmsNorm { input, norm, run, residual } => {
                lowering.rms_norm(*input, norm, *run, *residual, output)
            }
            Op::LayerNorm { input, norm, bias } => lowering.layer_norm(*input, norm, bias.as_deref(), output),
            Op::Unary { input, function } => lowering.unary(*input, *function, output),
            Op::Add { left, right } => lowering.binary(*left, *right, None, output),
            Op::Glu { gate, up, activation } => lowering.binary(*gate, *up, Some(*activation), output),
            Op::Rope(heads) => lowering.rope(heads, output),
            Op::KvWrite { key, value, cache } => lowering.kv_write(key, value, *cache)?,
            Op::ChooseKeys(op) => lowering.choose_keys(op, output),
            Op::Attention(attention) => lowering.attention(attention, output)?,
            Op::Route(route) => lowering.route(route, output)?,
            Op::ExpertCombine { input, route } => lowering.expert_combine(*input, *route, output),
            Op::CausalConv(op) => lowering.causal_conv(op, output)?,
            Op::GatedDelta(op) => lowering.gated_delta(op, output)?,
            Op::StateSpace(op) => lowering.state_space(op, output)?,
            Op::TopK { input, k } => lowering.top_k(*input, *k, output),
        }
        lowering.program.starts.push(lowering.program.dispatches.len());
        context.check()?;
    }
    context.flush().await?;
    Ok(lowering.program)
}

impl Lowering<'_> {
    /// The one that is being lowered.
    fn node(&self) -> usize {
        self.program.starts.len() - 1
    }

    fn buffer(&self, value: ValueId) -> &Buffer {
        &self.program.buffers[self.plan.buffer(value)]
    }

    fn call(&self, kernel: &'static str) -> Call {
        Call::new(kernel).reads("batch", &self.program.step)
    }

    fn matrix_side(&self) -> usize {
        self.tuning.capabilities.matrix_side.expect("a variant runs only where it can")
    }

    /// Adds what shaders/parts/matrices.wgsl reads.
    fn with_matrices(&self, call: Call) -> Call {
        let capabilities = self.tuning.capabilities;
        call.constant("SIDE", self.matrix_side())
            .constant("EMULATED", if capabilities.emulates_matrices { capabilities.narrowest } else { 0 })
    }

    fn vectors(&self, values: &[f32]) -> Region {
        self.context.constant(bytemuck::cast_slice(values))
    }

    fn push(&mut self, call: Call, launch: impl Fn(&Sizes) -> Launch + 'static) {
        let mut dispatch = call.build(self.context, launch);
        dispatch.node = self.node();
        self.program.dispatches.push(dispatch);
    }

    /// Adds a dispatch of `workgroups` for each row of `output`, whose width is `p.width`.
    fn push_by_row(&mut self, call: Call, workgroups: usize, output: ValueId) {
        let shape = self.graph.shape(output);
        let call = call.count("width", shape.width);
        self.push(call, move |sizes| Launch::once([workgroups, sizes.count(shape.rows), 1]));
    }

    async fn gather(&mut self, op: &Gather, output: ValueId) -> Result<()> {
        let table = &op.table;
        if !holds_table(self.plan, table, self.context.binding_limit) {
            self.program.host_tables.push((op.clone(), output));
            return Ok(());
        }
        if op.takes_embeddings {
            self.program.embedded = Some(output);
        }
        let shards =
            Stack { matrices: std::slice::from_ref(table), alternating: false }.upload(self.context).await?;
        for shard in &shards {
            let call = (self.call("gather").weights(shard))
                .count("columns", table.columns)
                .count("word", layout::input_word(op.index))
                .count("takes_embeddings", op.takes_embeddings.into())
                .float("scale", op.scale)
                .writes("output", self.buffer(output));
            let workgroups = table.columns.div_ceil(16 * 64);
            self.push(call, move |sizes| Launch::once([workgroups, sizes.tokens, 1]));
        }
        self.tables.push((table.clone(), shards));
        Ok(())
    }
}

/// Adds what shaders/parts/activation.wgsl reads.
fn with_activation(call: Call, activation: Option<Activation>) -> Call {
    let (code, alpha, limit) = match activation {
        None => (0, 0.0, 0.0),
        Some(Activation::Silu) => (1, 0.0, 0.0),
        Some(Activation::Gelu) => (2, 0.0, 0.0),
        Some(Activation::Sigmoid) => (3, 0.0, 0.0),
        Some(Activation::ClampedSilu { alpha, limit }) => (4, alpha, limit),
        Some(Activation::GeluErf) => (5, 0.0, 0.0),
        Some(Activation::Identity) => (6, 0.0, 0.0),
        Some(Activation::ReluSquared) => (7, 0.0, 0.0),
    };
    call.constant("ACTIVATION", code).float("alpha", alpha).float("limit", limit)
}
