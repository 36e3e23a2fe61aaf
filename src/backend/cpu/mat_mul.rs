//! A matrix product: its division among threads, and its fused steps.

use super::inputs::{Inputs, Source};
use super::kernels::kernel;
use super::packing::Packed;
use super::pool::{Block, Pool};
use super::rows;
use crate::graph::MatMul;
use crate::simd::{MAX_LANES, Simd};

const MAX_TOKENS_A_TASK: usize = 64;
/// The input columns times tokens that stay in a core's L2 cache while the weights stream past.
const CACHED_INPUTS: usize = 1 << 18;
/// More tasks even out the threads; fewer keep their streams of weights long.
const TASKS_A_THREAD: usize = 4;

pub(super) struct Product<'a, S> {
    pub simd: S,
    pub op: &'a MatMul,
    pub arena: &'a [u8],
    pub weights: &'a [Packed],
    pub residual: Option<&'a [f32]>,
    /// Each row's expert, with equal ones together. Empty without experts.
    pub experts: &'a [usize],
}

impl<S: Simd> Product<'_, S> {
    /// For rows that each have their expert in `chosen`. They are sorted by it, so that its weights are read once.
    pub fn run_routed(
        self,
        pool: &Pool,
        chosen: &[usize],
        input: &[f32],
        inputs: &mut Inputs,
        output: &mut [f32],
    ) {
        let (columns, width) = (self.op.weights[0].columns, output.len() / chosen.len());
        let rows_an_input = chosen.len() / (input.len() / columns);
        let mut order: Vec<usize> = (0..chosen.len()).collect();
        order.sort_by_key(|&row| chosen[row]);
        let experts: Vec<usize> = order.iter().map(|&row| chosen[row]).collect();
        let sorted: Vec<&[f32]> =
            order.iter().map(|row| &input[row / rows_an_input * columns..][..columns]).collect();
        let mut results = vec![0.0; output.len()];
        Product { experts: &experts, ..self }.run(pool, &sorted.concat(), inputs, &mut results);
        for (row, result) in order.into_iter().zip(results.chunks(width)) {
            output[row * width..][..width].copy_from_slice(result);
        }
    }

    pub fn run(&self, pool: &Pool, input: &[f32], inputs: &mut Inputs, output: &mut [f32]) {
        let source = Source { values: input, width: self.op.weights[0].columns, norm: self.op.norm.as_ref() };
        if self.weights.iter().any(|matrix| matrix.format.is_dense()) {
            inputs.set_floats(self.simd, pool, source);
        }
        if self.weights.iter().any(|matrix| !matrix.format.is_dense()) {
            inputs.set_bytes(self.simd, pool, source);
        }
        let width = output.len() / inputs.tokens;
        let strip = width.div_ceil(pool.threads() * TASKS_A_THREAD).next_multiple_of(S::LANES);
        let (mut edges, mut start) = (vec![], 0);
        for matrix in &self.weights[..if self.op.glu.is_some() { 1 } else { self.weights.len() }] {
            edges.extend((start..start + matrix.rows).step_by(strip));
            start += matrix.rows;
        }
        edges.push(width);
        let height = (CACHED_INPUTS / source.width).clamp(MAX_TOKENS_A_TASK / 4, MAX_TOKENS_A_TASK);
        let inputs = &*inputs;
        let mut tops = vec![0];
        for row in 1..inputs.tokens {
            if row - tops[tops.len() - 1] == height || self.experts.get(row) != self.experts.get(row - 1) {
                tops.push(row);
            }
        }
        tops.push(inputs.tokens);
        pool.fill_between(output, &tops, &edges, |block| {
            self.simd.vectorize(
                #[inline(always)]
                || self.compute(inputs, width, block),
            );
        });
    }

    #[inline(always)]
    fn compute(&self, inputs: &Inputs, width: usize, mut block: Block<'_, f32>) {
        let simd = self.simd;
        let (tokens, columns) = (block.rows(), block.columns());
        let mut sums = vec![simd.splat(0.0); 2 * tokens.len()];
        let (sums, ups) = sums.split_at_mut(tokens.len());
        for column in columns.clone().step_by(S::LANES) {
            let count = S::LANES.min(columns.end - column);
            self.tile(inputs, column, count, tokens.start, sums);
            if let Some(activation) = self.op.glu {
                self.tile(inputs, width + column, count, tokens.start, ups);
                for (gate, &up) in sums.iter_mut().zip(&*ups) {
                    *gate = rows::glu(simd, activation, *gate, up);
                }
            }
            if let Some(activation) = self.op.activation {
                for sum in &mut *sums {
                    *sum = rows::glu(simd, activation, *sum, simd.splat(1.0));
                }
            }
            for (token, mut sum) in tokens.clone().zip(sums.iter().copied()) {
                if let Some(residual) = self.residual {
                    sum = simd.add(sum, rows::load_some(simd, &residual[token * width + column..][..count]));
                }
                rows::store_some(simd, sum, &mut block.row(token)[column - columns.start..][..count]);
            }
        }
    }

    /// The products with `count` of the stacked rows, from `row` on, which starts a tile.
    #[inline(always)]
    fn tile(&self, inputs: &Inputs, row: usize, count: usize, first_token: usize, sums: &mut [S::Floats]) {
        let (mut matrix, mut row, mut before) = (0, row, 0);
        while row >= self.weights[matrix].rows {
            row -= self.weights[matrix].rows;
            before += self.op.weights[matrix].rows;
            matrix += 1;
        }
        let (matrix, expert) = (&self.weights[matrix], self.experts.get(first_token).copied().unwrap_or(0));
        let bias = self
            .op
            .bias
            .as_ref()
            .map_or(&[0.0; MAX_LANES][..], |bias| &bias[before + expert * matrix.rows + row..]);
        sums.fill(rows::load_some(self.simd, &bias[..count]));
        let tile = matrix.tile(self.arena, expert * matrix.rows.div_ceil(S::LANES) + row / S::LANES);
        kernel(matrix.format)(self.simd, tile, inputs, first_token, sums);
    }
}
