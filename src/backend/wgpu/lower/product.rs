//! Matrix products: for each shard, one kernel for each bucket of token counts.

use std::ops::RangeInclusive;

use wgpu::Buffer;

use super::{Call, FLOATS, Lowering, with_activation};
use crate::Result;
use crate::backend::wgpu::dispatch::Launch;
use crate::backend::wgpu::step::{FEW_TOKENS, Sizes};
use crate::backend::wgpu::tuning::{Arithmetic, COOPERATIVE_TILE, Shape, Tile, Work};
use crate::backend::wgpu::weights::{Shard, Stack};
use crate::graph::{Experts, MatMul, Rows, ValueId};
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
    tile: Tile,
    counts: Counts,
    /// Where experts take their tokens in groups, the tiles of expert_sort.wgsl.
    sorted: Option<Buffer>,
}

impl Lowering<'_> {
    pub(super) async fn mat_mul(&mut self, op: &MatMul, output: ValueId) -> Result<()> {
        let tied = self.tables.iter().find(|(table, _)| matches!(&op.weights[..], [only] if only.is(table)));
        let shards = match tied {
            Some((_, shards)) => shards.clone(),
            None => {
                Stack { matrices: &op.weights, alternating: op.glu.is_some(), sparse: op.experts.is_some() }
                    .upload(self.context)
                    .await?
            }
        };
        let mut vectors = op.norm.as_ref().map_or(vec![], |norm| norm.weight.to_vec());
        vectors.resize(vectors.len().next_multiple_of(GROUP), 0.0);
        let bias_start = vectors.len();
        match (&op.bias, op.glu) {
            (Some(bias), Some(_)) => {
                let (gates, ups) = bias.split_at(bias.len() / 2);
                vectors.extend(gates.iter().zip(ups).flat_map(<[_; 2]>::from));
            }
            (Some(bias), None) => vectors.extend(bias.iter()),
            (None, _) => {}
        }
        let vectors = self.vectors(&vectors);

        let buckets = self.buckets(op, self.graph.shape(output).rows);
        for shard in &shards {
            for Bucket { tile, counts, sorted } in &buckets {
                let is_quantized = shard.sections.iter().all(|section| !section.format.is_dense());
                let tile = if is_quantized { *tile } else { tile.exact() };
                let (call, tile_rows) = self.kernel(op, tile);
                let route = self.buffer(op.experts.map_or(op.input, |experts| experts.route));
                let call = (self.with_operands(call, op, shard, output))
                    .flag("GROUPED", sorted.is_some())
                    .count("bias_start", bias_start)
                    .reads("route", FLOATS, sorted.as_ref().unwrap_or(route))
                    .reads("vectors", "array<vec4f>", vectors.clone());
                let across = match op.experts {
                    Some(_) => op.stacked_rows().div_ceil(tile_rows),
                    None => shard.sections.iter().map(|section| section.rows.len().div_ceil(tile_rows)).sum(),
                };
                let weights =
                    shard.rows().len() as u64 * op.weights[0].columns as u64 / op.expert_count() as u64;
                let counts = counts.clone();
                let groups = if sorted.is_some() { op.expert_count() } else { 1 };
                self.push(call, move |sizes| {
                    let count = sizes.count(counts.symbol);
                    let down = most_tiles(count, groups, tile);
                    let workgroups = match tile.shape {
                        Shape::Vector { .. } => [across, down, 1],
                        Shape::Matrix { .. } | Shape::Cooperative { .. } => [down, across, 1],
                    };
                    Launch { work: weights * count as u64, ..Launch::once(workgroups) }
                        .only_if(counts.include(sizes))
                });
            }
        }
        Ok(())
    }

    /// Those that a batch of this plan can need.
    fn buckets(&mut self, op: &MatMul, symbol: Rows) -> Vec<Bucket> {
        let (tiles, most) = (self.context.tuning.tiles, self.plan.capacity.count(symbol));
        let ranges = if op.experts.is_some() {
            // Below a quarter full, a tile costs more than reading its expert once for each token.
            let sparse = (op.expert_count() * tiles.of(Work::Experts).tokens() / 4)
                .max(FEW_TOKENS * symbol.per_token());
            vec![(Work::OneToken, 1..=sparse), (Work::Experts, sparse + 1..=usize::MAX)]
        } else {
            vec![
                (Work::OneToken, 1..=1),
                (Work::FewTokens, 2..=FEW_TOKENS),
                (Work::Prompt, FEW_TOKENS + 1..=usize::MAX),
            ]
        };
        let needed = ranges.into_iter().filter(|(_, range)| *range.start() <= most);
        let bucket = |(work, range)| {
            let (tile, counts) = (tiles.of(work), Counts { range, symbol, invariant: most.min(FEW_TOKENS) });
            let grouped = op.experts.filter(|_| work == Work::Experts);
            Bucket { sorted: grouped.map(|experts| self.sorted(experts, tile, &counts)), tile, counts }
        };
        needed.map(bucket).collect()
    }

    /// Sorts a route's choices, before the first product that uses it.
    fn sorted(&mut self, experts: Experts, tile: Tile, counts: &Counts) -> Buffer {
        if let Some(sorted) = self.sorted.get(&experts.route) {
            return sorted.clone();
        }
        let tiles = most_tiles(self.plan.capacity.count(counts.symbol), experts.count, tile);
        let sorted = self.context.storage(4 * (1 + tiles * (2 + tile.tokens())) as u64);
        let call = (self.call("expert_sort", &[]))
            .constant("EXPERT_COUNT", experts.count)
            .constant("TILE_TOKENS", tile.tokens())
            .count("choices", counts.symbol.per_token())
            .reads("route", FLOATS, self.buffer(experts.route))
            .writes("output", FLOATS, &sorted);
        let counts = counts.clone();
        self.push(call, move |sizes| Launch::once([experts.count, 1, 1]).only_if(counts.include(sizes)));
        self.sorted.insert(experts.route, sorted.clone());
        sorted
    }

    /// The kernel for a tile, and the rows that one of its workgroups covers.
    fn kernel(&self, op: &MatMul, tile: Tile) -> (Call, usize) {
        let (call, tile_rows, [rows, tokens]) = match tile.shape {
            Shape::Vector { lanes, team: [rows, tokens] } => {
                let tuning = &self.context.tuning;
                let lanes = busy_lanes(lanes, op.weights[0].columns.div_ceil(GROUP));
                let shuffled = lanes.min(tuning.subgroup);
                let reduction = if shuffled > 1 { "subgroups" } else { "no_subgroups" };
                let call = (self.call("mat_vec", &["product", reduction]))
                    .constant("WORKGROUP", tuning.workgroup)
                    .constant("LANES", lanes)
                    .constant("SHUFFLE_LEVELS", shuffled.ilog2() as usize)
                    .constant("SUMS", tokens * (rows + 1));
                (call, tuning.workgroup / lanes * rows, [rows, tokens])
            }
            Shape::Matrix { workgroup: [rows, tokens], invocation } => {
                let call =
                    self.call("mat_tiled", &["product"]).constant("PRODUCTS", invocation[0] * invocation[1]);
                (call.constant("TILE_ROWS", rows).constant("TILE_TOKENS", tokens), rows, invocation)
            }
            Shape::Cooperative { side } => {
                let call = (self.call("mat_cooperative", &["product", "peaks"]))
                    .constant("WORKGROUP", 4 * self.context.tuning.widest_subgroup)
                    .constant("SIDE", side)
                    .constant("PIECES", GROUP / side);
                return (call, COOPERATIVE_TILE);
            }
        };
        let parts: &[_] = match tile.arithmetic {
            Arithmetic::Float => &[],
            Arithmetic::Half => &["peaks", "halves"],
            Arithmetic::Integer => &["peaks", "rounded"],
        };
        let call = (call.parts(parts))
            .flag("FLOAT", tile.arithmetic == Arithmetic::Float)
            .flag("HALF", tile.arithmetic == Arithmetic::Half)
            .flag("INTEGER", tile.arithmetic == Arithmetic::Integer)
            .constant("ROWS", rows)
            .constant("TOKENS", tokens)
            .constant("RESULTS", if op.glu.is_some() { rows / 2 } else { rows });
        (call, tile_rows)
    }

    /// Adds what shaders/parts/product.wgsl reads, but for the route and the vectors.
    fn with_operands(&self, call: Call, op: &MatMul, shard: &Shard, output: ValueId) -> Call {
        let (columns, shape) = (op.weights[0].columns, self.graph.shape(output));
        with_activation(call.weights(shard), op.glu)
            .flag("RAGGED", !columns.is_multiple_of(GROUP))
            .flag("NORM", op.norm.is_some())
            .flag("BIAS", op.bias.is_some())
            .flag("RESIDUAL", op.residual.is_some())
            .flag("EXPERTS", op.experts.is_some())
            .count("columns", columns)
            .count("symbol", (shape.rows == Rows::Outputs).into())
            .count("choices", shape.rows.per_token())
            .count("choices_an_input", shape.rows.per_token() / self.graph.shape(op.input).rows.per_token())
            .count("width", shape.width)
            .count("expert_rows", op.stacked_rows())
            .float("epsilon", op.norm.as_ref().map_or(0.0, |norm| norm.epsilon))
            .reads("input", "array<vec4f>", self.buffer(op.input))
            .reads("residual", FLOATS, self.buffer(op.residual.unwrap_or(op.input)))
            .writes("output", FLOATS, self.buffer(output))
    }
}

/// The most tiles that `count` tokens fill, when they fall into `groups` that share none.
fn most_tiles(count: usize, groups: usize, tile: Tile) -> usize {
    (count + groups.min(count) * (tile.tokens() - 1)) / tile.tokens()
}

/// How many invocations share a row of `groups` groups: the most that leaves few of them idle.
fn busy_lanes(mut lanes: usize, groups: usize) -> usize {
    while lanes > 1 && 2 * groups.next_multiple_of(lanes) > 3 * groups {
        lanes /= 2;
    }
    lanes
}
