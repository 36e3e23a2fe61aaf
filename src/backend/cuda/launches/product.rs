//! Products: the input is prepared, and then each run of matrices of one format is one launch.

use super::Launches;
use crate::backend::cuda::driver::Pointer;
use crate::backend::cuda::kernel::{Launch, Source, fields};
use crate::backend::cuda::resident::Planes;
use crate::backend::cuda::step::FEW_TOKENS;
use crate::backend::planes::runs_of_a_format;
use crate::graph::{Activation, MatMul, Plan, ValueId};
use crate::quant::{Format, GROUP};

/// The scratch buffers.
const INPUTS: usize = 0;
const SCALES: usize = 1;
const LISTS: usize = 2;

fn padded(op: &MatMul) -> usize {
    op.weights[0].columns.next_multiple_of(64)
}

pub(super) fn scratch_bytes(plan: &Plan, op: &MatMul) -> [usize; 3] {
    let values = plan.capacity.count(plan.graph.shape(op.input).rows) * padded(op);
    [4 * values, 16 * values / GROUP, 4 * op.expert_count() * (1 + plan.capacity.tokens)]
}

impl Launches<'_> {
    pub(super) fn product(&self, op: &MatMul, weights: &[Planes], output: ValueId) -> Vec<Launch> {
        let slots = self.rows(output);
        let experts = op.expert_count();
        let mut launches = vec![];
        let choices = self.graph.shape(output).rows.per_token();
        let route = op.experts.map(|experts| experts.route);
        let mut prepared = None;
        let mut column = 0;
        let mut bias_start = 0;
        for (run, planes) in runs_of_a_format(&op.weights).zip(weights) {
            let format = run[0].format;
            let stored_rows = run.iter().map(|matrix| matrix.rows).sum::<usize>();
            let source = self.product_kernel(op, format, slots);
            let rows = stored_rows / experts;
            let preparation = self.preparation(op, source);
            if prepared.replace(preparation.entry) != Some(preparation.entry) {
                launches.push(preparation);
            }
            let [quads, narrow] = planes.pointers();
            let product = fields![
                fields![quads, narrow, run[0].columns.div_ceil(GROUP), rows],
                fields![op.glu.map_or(0, |_| run[0].rows), op.glu.unwrap_or(Activation::Silu)],
                fields![
                    self.vector_or_null(op.bias.as_ref(), bias_start),
                    self.value_or_null(op.residual, column)
                ],
                fields![self.value(output, column), self.graph.width(output), slots],
                fields![self.scratch(INPUTS), self.scratch(SCALES), padded(op), slots / self.rows(op.input)],
            ];
            match source {
                Source::MatVec { tokens, .. } => {
                    let grid = [slots.div_ceil(tokens) * rows.div_ceil(2 * source.warps()), 1, 1];
                    launches.push(source.launch(
                        "mat_vec",
                        grid,
                        fields![product, self.value_or_null(route, 0), choices, experts],
                    ));
                }
                Source::MatTiled { tokens, .. } => {
                    // A token chooses an expert at most once.
                    let most = slots / choices;
                    let mut lists = Pointer::default();
                    if let Some(route) = route {
                        lists = self.scratch(LISTS);
                        let fields = fields![self.value(route, 0), lists, slots, choices, 1 + most];
                        launches.push(Source::Experts.launch("expert_sort", [experts, 1, 1], fields));
                    }
                    let grid = [most.div_ceil(tokens), rows.div_ceil(source.threads() / 2), experts];
                    launches.push(source.launch("mat_tiled", grid, fields![product, lists, 1 + most]));
                }
                _ => unreachable!("a product has one of these kernels"),
            }
            column += rows;
            bias_start += stored_rows;
        }
        launches
    }

    fn product_kernel(&self, op: &MatMul, format: Format, slots: usize) -> Source {
        let typical = slots.div_ceil(op.expert_count());
        let has_experts = op.experts.is_some();
        let is_many =
            if has_experts { self.sizes.tokens > FEW_TOKENS && typical > 1 } else { slots > FEW_TOKENS };
        // Tensor cores would round F32 weights.
        if is_many && !self.sizes.invariant && format != Format::F32 {
            return Source::MatTiled { format, tokens: if typical > 48 { 128 } else { 32 } };
        }
        let tokens = match slots {
            _ if has_experts => 1,
            1 => 1,
            2..=4 => 4,
            _ => FEW_TOKENS,
        };
        Source::MatVec { format, tokens }
    }

    fn preparation(&self, op: &MatMul, product: Source) -> Launch {
        let shared = padded(op).div_ceil(4 * Source::Prepare.threads());
        let (entry, blocks) = match product {
            Source::MatTiled { format, .. } if format.is_dense() => ("to_halves_twice", 1),
            Source::MatTiled { .. } => ("to_halves_once", 1),
            Source::MatVec { format, .. } if format.is_dense() => ("to_floats", shared),
            _ => ("to_bytes", shared),
        };
        let input =
            fields![self.value(op.input, 0), op.weights[0].columns, padded(op), self.norm(op.norm.as_ref())];
        Source::Prepare.launch(
            entry,
            [self.rows(op.input), blocks, 1],
            fields![input, self.scratch(INPUTS), self.scratch(SCALES)],
        )
    }
}
