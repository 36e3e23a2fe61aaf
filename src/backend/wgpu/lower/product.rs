//! Matrix products: for each shard, one kernel for each bucket of token counts.

use std::ops::RangeInclusive;

use wgpu::Buffer;

use super::{Call, Lowering, with_activation};
use crate::Result;
use crate::backend::wgpu::constants::Region;
use crate::backend::wgpu::dispatch::{Launch, MAX_WORKGROUPS, WORK_BOUND};
use crate::backend::wgpu::step::{FEW_TOKENS, SHORT_PROMPT, Sizes};
use crate::backend::wgpu::weights::{Shard, Stack};
use crate::backend::wgpu::{Tuning, Variant, Work};
use crate::graph::{Experts, MatMul, Op, Plan, Rows, ValueId};
use crate::quant::GROUP;

/// The counts of a product's rows that a kernel serves.
#[derive(Clone)]
struct Counts {
    range: RangeInclusive<usize>,
    symbol: Rows,
    /// The count whose kernel serves invariant batches.
    invariant: usize,
}

impl Counts {
    fn include(&self, sizes: &Sizes) -> bool {
        self.range.contains(&if sizes.invariant { self.invariant } else { sizes.count(self.symbol) })
    }
}

struct Bucket {
    variant: Variant,
    counts: Counts,
    /// Where experts take their tokens in groups, the tiles of expert_sort.wgsl.
    sorted: Option<Buffer>,
}

/// What prepare.wgsl makes of a prompt's inputs.
#[derive(Clone, Copy, PartialEq)]
enum Prepared {
    Floats,
    Halves,
    Bytes,
}

impl Prepared {
    fn needed_by(variant: Variant) -> Option<Self> {
        match variant {
            Variant::Cooperative { .. } => Some(Self::Halves),
            Variant::Tiled { integer: true, .. } => Some(Self::Bytes),
            Variant::Tiled { .. } => Some(Self::Floats),
            _ => None,
        }
    }
}

/// The size of the buffer of prepared inputs that all products share. Any of them may need floats.
pub(in crate::backend::wgpu) fn prepared_bytes(plan: &Plan, tuning: Tuning) -> u64 {
    let sizes = plan.graph.nodes.iter().filter_map(|node| {
        let Op::MatMul(op) = &node.op else { return None };
        let rows = plan.capacity.count(plan.graph.shape(op.input).rows);
        (rows > FEW_TOKENS).then(|| 4 * rows as u64 * op.weights[0].columns.next_multiple_of(GROUP) as u64)
    });
    sizes.max().filter(|_| tuning.uses(|variant| Prepared::needed_by(variant).is_some())).unwrap_or(0)
}

impl Lowering<'_> {
    pub(super) async fn mat_mul(&mut self, op: &MatMul, output: ValueId) -> Result<()> {
        let tied = self.tables.iter().find(|(table, _)| matches!(&op.weights[..], [only] if only.is(table)));
        let node = self.node();
        let streamer = self.program.streamer.as_mut().filter(|_| self.plan.hosted.block_of(node).is_some());
        let shards = match (tied, streamer) {
            (Some((_, shards)), _) => shards.clone(),
            (None, Some(streamer)) => streamer.stow(self.context, node, op).await?,
            (None, None) => Stack::of(op).upload(self.context).await?,
        };
        let vectors = self.vectors(&vectors(op));
        for bucket in self.buckets(op, self.graph.shape(output).rows) {
            let mut prepared = None;
            for shard in &shards {
                let variant =
                    if takes(bucket.variant, shard) { bucket.variant } else { bucket.variant.exact() };
                let form = Prepared::needed_by(variant);
                if let Some(form) = form.filter(|_| form != prepared) {
                    self.prepare(op, form, &vectors, &bucket.counts);
                    prepared = Some(form);
                }
                let (call, tile_rows) = self.product_kernel(op, variant);
                let mut call =
                    self.with_operands(call, op, shard, output).flag("GROUPED", bucket.sorted.is_some());
                call = match form {
                    Some(_) => call.reads("prepared", &self.prepared),
                    None => self.with_input(call, op),
                };
                if op.bias.is_some() || is_scaled(op) || op.norm.is_some() && form.is_none() {
                    call = call.reads("vectors", vectors.clone());
                }
                if let Some(experts) = op.experts {
                    call = call.reads("route", bucket.sorted.as_ref().unwrap_or(self.buffer(experts.route)));
                }
                let row_tiles = match op.experts {
                    Some(_) => op.stacked_rows().div_ceil(tile_rows),
                    None => shard.sections.iter().map(|section| section.rows.len().div_ceil(tile_rows)).sum(),
                };
                let grid = Grid {
                    row_tiles,
                    tile_tokens: variant.tokens(),
                    groups: if bucket.sorted.is_some() { op.expert_count() } else { 1 },
                    weights: shard.rows().len() as u64 * op.weights[0].columns as u64
                        / op.expert_count() as u64,
                };
                let counts = bucket.counts.clone();
                // An invariant batch of any size runs on the kernel for a few tokens.
                let most = self.plan.capacity.count(counts.symbol);
                let most = if counts.range.contains(&counts.invariant) {
                    most
                } else {
                    most.min(*counts.range.end())
                };
                self.push(call.repeated_up_to(grid.launch(most).repeats), move |sizes| {
                    grid.launch(sizes.count(counts.symbol)).only_if(counts.include(sizes))
                });
            }
        }
        Ok(())
    }

    /// Those that a batch of this plan can need.
    fn buckets(&mut self, op: &MatMul, symbol: Rows) -> Vec<Bucket> {
        let tuning = self.tuning;
        let most = self.plan.capacity.count(symbol);
        let ranges = if op.experts.is_some() {
            // With only a few tokens, a tile costs more than reading its expert once for each token.
            let few = (tuning.of(Work::Experts).tokens() / 4).min(FEW_TOKENS);
            let sparse = (op.expert_count() * few).max(FEW_TOKENS * symbol.per_token());
            vec![(Work::OneToken, 1..=sparse), (Work::Experts, sparse + 1..=usize::MAX)]
        } else {
            vec![
                (Work::OneToken, 1..=1),
                (Work::FewTokens, 2..=FEW_TOKENS),
                (Work::ShortPrompt, FEW_TOKENS + 1..=SHORT_PROMPT),
                (Work::Prompt, SHORT_PROMPT + 1..=usize::MAX),
            ]
        };
        let needed = ranges.into_iter().filter(|(_, range)| *range.start() <= most);
        let bucket = |(work, range)| {
            let variant = tuning.of(work);
            let counts = Counts { range, symbol, invariant: most.min(FEW_TOKENS) };
            let grouped = op.experts.filter(|_| work == Work::Experts);
            let sorted = grouped.map(|experts| self.sorted(experts, variant.tokens(), &counts));
            Bucket { variant, counts, sorted }
        };
        needed.map(bucket).collect()
    }

    /// Sorts a route's choices, before the first product that uses it.
    fn sorted(&mut self, experts: Experts, tile_tokens: usize, counts: &Counts) -> Buffer {
        if let Some(sorted) = self.sorted.get(&experts.route) {
            return sorted.clone();
        }
        let tiles = most_tiles(self.plan.capacity.count(counts.symbol), experts.count, tile_tokens);
        let sorted = self.context.storage(4 * (1 + tiles * (2 + tile_tokens)) as u64);
        let call = (self.call("expert_sort"))
            .constant("EXPERT_COUNT", experts.count)
            .constant("TILE_TOKENS", tile_tokens)
            .count("choices", counts.symbol.per_token())
            .reads("route", self.buffer(experts.route))
            .writes("output", &sorted);
        let counts = counts.clone();
        self.push(call, move |sizes| Launch::once([experts.count, 1, 1]).only_if(counts.include(sizes)));
        self.sorted.insert(experts.route, sorted.clone());
        sorted
    }

    fn prepare(&mut self, op: &MatMul, form: Prepared, vectors: &Region, counts: &Counts) {
        let rows = self.graph.shape(op.input).rows;
        let mut call = (self.with_input(self.call("prepare"), op))
            .flag("HALF", form == Prepared::Halves)
            .flag("INTEGER", form == Prepared::Bytes)
            .count("columns", op.weights[0].columns)
            .count("symbol", (rows == Rows::Outputs).into())
            .count("choices", rows.per_token())
            .float("epsilon", op.norm.as_ref().map_or(0.0, |norm| norm.epsilon))
            .writes("prepared", &self.prepared);
        if op.norm.is_some() {
            call = call.reads("vectors", vectors.clone());
        }
        let counts = counts.clone();
        self.push(call, move |sizes| Launch::once([sizes.count(rows), 1, 1]).only_if(counts.include(sizes)));
    }

    /// Adds what shaders/parts/inputs.wgsl reads, but for the vectors.
    fn with_input(&self, call: Call, op: &MatMul) -> Call {
        call.flag("RAGGED", !op.weights[0].columns.is_multiple_of(GROUP))
            .flag("NORM", op.norm.is_some())
            .reads("input", self.buffer(op.input))
    }

    /// Adds what shaders/parts/product.wgsl reads, but for the route and the vectors.
    fn with_operands(&self, call: Call, op: &MatMul, shard: &Shard, output: ValueId) -> Call {
        let shape = self.graph.shape(output);
        let call = with_activation(call.weights(shard), op.glu.or(op.activation))
            .flag("GATED", op.glu.is_some())
            .flag("BIAS", op.bias.is_some())
            .flag("SCALED", is_scaled(op))
            .flag("RESIDUAL", op.residual.is_some())
            .flag("EXPERTS", op.experts.is_some())
            .count("columns", op.weights[0].columns)
            .count("symbol", (shape.rows == Rows::Outputs).into())
            .count("choices", shape.rows.per_token())
            .count("choices_an_input", shape.rows.per_token() / self.graph.shape(op.input).rows.per_token())
            .count("width", shape.width)
            .count("expert_rows", op.stacked_rows())
            .float("epsilon", op.norm.as_ref().map_or(0.0, |norm| norm.epsilon))
            .count("bias_start", bias_start(op))
            .count("scales_start", scales_start(op))
            .writes("output", self.buffer(output));
        op.residual.into_iter().fold(call, |call, residual| call.reads("residual", self.buffer(residual)))
    }
}

/// Whether a variant can multiply a shard's weights.
fn takes(variant: Variant, shard: &Shard) -> bool {
    match variant {
        Variant::Staged { .. } | Variant::Tiled { integer: true, .. } => {
            shard.sections.iter().all(|section| !section.format.is_dense())
        }
        Variant::Cooperative { .. } => shard.fits_halves,
        _ => true,
    }
}

fn bias_start(op: &MatMul) -> usize {
    op.norm.as_ref().map_or(0, |norm| norm.weight.len().next_multiple_of(GROUP))
}

fn scales_start(op: &MatMul) -> usize {
    bias_start(op) + op.bias.as_ref().map_or(0, |bias| bias.len())
}

fn is_scaled(op: &MatMul) -> bool {
    op.weights.iter().any(|matrix| matrix.scales.is_some())
}

/// See shaders/parts/product.wgsl.
fn vectors(op: &MatMul) -> Vec<f32> {
    let mut vectors = op.norm.as_ref().map_or(vec![], |norm| norm.weight.to_vec());
    vectors.resize(bias_start(op), 0.0);
    let mut scales = vec![];
    for matrix in op.weights.iter().filter(|_| is_scaled(op)) {
        let step = op.experts.map_or(1, |experts| matrix.rows / experts.count);
        scales.extend((0..matrix.rows).step_by(step).map(|row| matrix.scale_of(row)));
    }
    for stacked in [op.bias.as_deref().unwrap_or_default(), &scales] {
        if op.glu.is_some() {
            let (gates, ups) = stacked.split_at(stacked.len() / 2);
            vectors.extend(gates.iter().zip(ups).flat_map(<[_; 2]>::from));
        } else {
            vectors.extend(stacked);
        }
    }
    vectors
}

/// How a shard's product is divided among workgroups.
#[derive(Clone, Copy)]
struct Grid {
    row_tiles: usize,
    tile_tokens: usize,
    /// Of tokens that share no tile.
    groups: usize,
    /// That each token meets.
    weights: u64,
}

impl Grid {
    /// One dispatch, unless that is too much work for a submission or too many workgroups.
    fn launch(self, count: usize) -> Launch {
        let work = self.weights * count as u64;
        let repeats = (work.div_ceil(WORK_BOUND) as usize).max(self.row_tiles.div_ceil(MAX_WORKGROUPS));
        let token_tiles = most_tiles(count, self.groups, self.tile_tokens);
        Launch {
            workgroups: [token_tiles, self.row_tiles.div_ceil(repeats), 1],
            repeats,
            work: work / repeats as u64,
        }
        .only_if(count > 0)
    }
}

/// The most tiles that `count` tokens fill, when they fall into `groups` that share none.
fn most_tiles(count: usize, groups: usize, tile_tokens: usize) -> usize {
    (count + groups.min(count) * (tile_tokens - 1)) / tile_tokens
}
