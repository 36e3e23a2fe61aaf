//! Matrix products: for each shard, one kernel for each bucket of token counts.

use std::ops::RangeInclusive;

use super::{Call, FLOATS, Lowering, with_activation};
use crate::Result;
use crate::backend::wgpu::dispatch::Launch;
use crate::backend::wgpu::step::FEW_TOKENS;
use crate::backend::wgpu::tuning::{MatrixTile, PromptTile, Tuning, VectorTile};
use crate::backend::wgpu::weights::{Shard, Stack};
use crate::graph::{MatMul, Rows, ValueId};
use crate::quant::GROUP;

/// A kernel for some token counts, and what one of its workgroups covers.
struct Bucket {
    call: Call,
    counts: RangeInclusive<usize>,
    rows: usize,
    tokens: usize,
    tokens_first: bool,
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
        let (columns, symbol) = (op.weights[0].columns, self.graph.shape(output).rows);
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

        let buckets = self.buckets(op);
        let most = self.plan.capacity.count(symbol);
        for shard in &shards {
            for bucket in buckets.iter().filter(|bucket| *bucket.counts.start() <= most) {
                let call = (self.with_operands(bucket.call.clone(), op, shard, output))
                    .count("bias_start", bias_start)
                    .reads("vectors", "array<vec4f>", &vectors);
                let (counts, tokens_first, tokens) =
                    (bucket.counts.clone(), bucket.tokens_first, bucket.tokens);
                let rows = if op.experts.is_some() { op.stacked_rows() } else { shard.rows.len() };
                let (across, weights) =
                    (rows.div_ceil(bucket.rows), (shard.rows.len() * columns / op.expert_count()) as u64);
                self.push(call, move |sizes| {
                    let count = sizes.count(symbol);
                    let down = count.div_ceil(tokens);
                    let launch =
                        Launch::once(if tokens_first { [down, across, 1] } else { [across, down, 1] });
                    Launch { work: weights * count as u64, ..launch }
                        .only_if(counts.contains(&if sizes.invariant { most.min(FEW_TOKENS) } else { count }))
                });
            }
        }
        Ok(())
    }

    fn buckets(&self, op: &MatMul) -> Vec<Bucket> {
        let Tuning { one_token, few_tokens, many_tokens, .. } = self.context.tuning;
        if op.experts.is_some() {
            return vec![self.vector_bucket(op, one_token, 1..=usize::MAX)];
        }
        let many = match many_tokens {
            PromptTile::Matrix(tile) => self.matrix_bucket(op, tile, FEW_TOKENS + 1..=usize::MAX),
            PromptTile::Vector(tile) => self.vector_bucket(op, tile, FEW_TOKENS + 1..=usize::MAX),
        };
        vec![
            self.vector_bucket(op, one_token, 1..=1),
            self.vector_bucket(op, few_tokens, 2..=FEW_TOKENS),
            many,
        ]
    }

    fn vector_bucket(&self, op: &MatMul, tile: VectorTile, counts: RangeInclusive<usize>) -> Bucket {
        let tuning = &self.context.tuning;
        let lanes = tuning.lanes_for(op.weights[0].columns.div_ceil(GROUP));
        let shuffled = lanes.min(tuning.subgroup);
        let reduction = if shuffled > 1 { "subgroups" } else { "no_subgroups" };
        let call = (self.call("mat_vec", &["product", reduction]))
            .flag("EXPERTS", op.experts.is_some())
            .constant("WORKGROUP", tuning.workgroup)
            .constant("LANES", lanes)
            .constant("SHUFFLE_LEVELS", shuffled.ilog2() as usize)
            .constant("ROWS", tile.rows)
            .constant("TOKENS", tile.tokens)
            .constant("RESULTS", tile.rows / rows_a_result(op))
            .constant("SUMS", tile.tokens * (tile.rows + 1));
        Bucket {
            call,
            counts,
            rows: tuning.workgroup / lanes * tile.rows,
            tokens: tile.tokens,
            tokens_first: false,
        }
    }

    fn matrix_bucket(&self, op: &MatMul, tile: MatrixTile, counts: RangeInclusive<usize>) -> Bucket {
        let [rows, tokens] = tile.workgroup;
        let call = (self.call("mat_tiled", &["product"]))
            .constant("TILE_ROWS", rows)
            .constant("TILE_TOKENS", tokens)
            .constant("ROWS", tile.invocation[0])
            .constant("TOKENS", tile.invocation[1])
            .constant("RESULTS", tile.invocation[0] / rows_a_result(op));
        Bucket { call, counts, rows, tokens, tokens_first: true }
    }

    /// Adds what shaders/parts/product.wgsl reads, but for the vectors.
    fn with_operands(&self, call: Call, op: &MatMul, shard: &Shard, output: ValueId) -> Call {
        let (columns, shape) = (op.weights[0].columns, self.graph.shape(output));
        with_activation(call.weights(shard), op.glu)
            .flag("RAGGED", !columns.is_multiple_of(GROUP))
            .flag("NORM", op.norm.is_some())
            .flag("BIAS", op.bias.is_some())
            .flag("RESIDUAL", op.residual.is_some())
            .count("rows", shard.rows.len())
            .count("columns", columns)
            .count("symbol", (shape.rows == Rows::Outputs).into())
            .count("choices", shape.rows.per_token())
            .count("choices_an_input", shape.rows.per_token() / self.graph.shape(op.input).rows.per_token())
            .count("width", shape.width)
            .count("first_row", shard.rows.start)
            .count("expert_rows", op.stacked_rows())
            .float("epsilon", op.norm.as_ref().map_or(0.0, |norm| norm.epsilon))
            .reads("input", "array<vec4f>", self.buffer(op.input))
            .reads("residual", FLOATS, self.buffer(op.residual.unwrap_or(op.input)))
            .reads("route", FLOATS, self.buffer(op.experts.map_or(op.input, |experts| experts.route)))
            .writes("output", FLOATS, self.buffer(output))
    }
}

fn rows_a_result(op: &MatMul) -> usize {
    if op.glu.is_some() { 2 } else { 1 }
}
