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
}

impl<S: Simd> Product<'_, S> {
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
        pool.fill(output, height, &edges, |block| {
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
        let bias = self.op.bias.as_ref().map_or(&[0.0; MAX_LANES][..], |bias| &bias[row..]);
        sums.fill(rows::load_some(self.simd, &bias[..count]));
        let (mut matrix, mut row) = (0, row);
        while row >= self.weights[matrix].rows {
            row -= self.weights[matrix].rows;
            matrix += 1;
        }
        let matrix = &self.weights[matrix];
        kernel(matrix.format)(self.simd, matrix.tile(self.arena, row / S::LANES), inputs, first_token, sums);
    }
}
