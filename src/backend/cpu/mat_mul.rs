//! A matrix product: its division among threads, and its fused steps.

use std::ops::Range;

use super::inputs::{Inputs, Source};
use super::kernels::kernel;
use super::packing::Packed;
use super::pool::{Block, Pool};
use super::rows;
use crate::graph::MatMul;
use crate::quant::Format;
use crate::simd::Simd;

const MAX_TOKENS_A_TASK: usize = 64;
/// The input columns times tokens that stay in a core's L2 cache while the weights stream past.
pub(super) const CACHED_INPUTS: usize = 1 << 18;
/// More tasks even out the threads; fewer keep their streams of weights long.
const TASKS_A_THREAD: usize = 4;

pub(super) struct Product<'a, S> {
    pub simd: S,
    pub op: &'a MatMul,
    pub arena: &'a [u8],
    pub weights: &'a [Packed],
    pub residual: Option<&'a [f32]>,
    pub routing: &'a Routing,
}

/// The rows of a product with experts, sorted by expert so that its weights are read once. Empty without experts.
#[derive(Default)]
pub(super) struct Routing {
    pub experts: Vec<usize>,
    pub input_rows: Vec<usize>,
    pub output_rows: Vec<usize>,
}

impl Routing {
    /// For rows of the result that each have their expert in `chosen`.
    pub fn new(chosen: &[usize], input_rows: usize) -> Self {
        let mut output_rows: Vec<usize> = (0..chosen.len()).collect();
        output_rows.sort_by_key(|&row| chosen[row]);
        Self {
            experts: output_rows.iter().map(|&row| chosen[row]).collect(),
            input_rows: output_rows.iter().map(|row| row / (chosen.len() / input_rows)).collect(),
            output_rows,
        }
    }

    #[inline(always)]
    pub fn expert(&self, row: usize) -> usize {
        self.experts.get(row).copied().unwrap_or(0)
    }

    /// Cuts each expert's rows, or all `rows`, into even bands of about `height` at most, in multiples of `step`.
    pub fn tops(&self, rows: usize, height: usize, step: usize) -> Vec<usize> {
        let counts = self.experts.chunk_by(usize::eq).map(<[_]>::len);
        let mut tops = vec![];
        let mut start = 0;
        for count in counts.chain(self.experts.is_empty().then_some(rows)) {
            tops.extend(
                (start..start + count).step_by(count.div_ceil(count.div_ceil(height)).next_multiple_of(step)),
            );
            start += count;
        }
        tops.push(rows);
        tops
    }
}

/// As many rows of weights as a vector has lanes.
pub(super) struct Weights<'a, S: Simd> {
    pub format: Format,
    pub bytes: &'a [u8],
    bias: S::Floats,
    scale: f32,
}

impl<S: Simd> Weights<'_, S> {
    /// What their sums start from: the bias, unless the scale must come first.
    #[inline(always)]
    pub fn start(&self, simd: S) -> S::Floats {
        if self.scale == 1.0 { self.bias } else { simd.splat(0.0) }
    }

    #[inline(always)]
    pub fn finish(&self, simd: S, sum: S::Floats) -> S::Floats {
        if self.scale == 1.0 { sum } else { simd.mul_add(sum, simd.splat(self.scale), self.bias) }
    }
}

impl<S: Simd> Product<'_, S> {
    pub fn source<'a>(&'a self, values: &'a [f32]) -> Source<'a> {
        let picks = &self.routing.input_rows;
        Source { values, width: self.op.weights[0].columns, norm: self.op.norm.as_ref(), picks }
    }

    pub fn run(&self, pool: &Pool, input: &[f32], inputs: &mut Inputs, output: &mut [f32]) {
        let source = self.source(input);
        if self.weights.iter().any(|matrix| matrix.format.is_dense()) {
            inputs.set_floats(self.simd, pool, source);
        }
        if self.weights.iter().any(|matrix| !matrix.format.is_dense()) {
            inputs.set_bytes(self.simd, pool, source);
        }
        let width = output.len() / inputs.tokens;
        let strip = width.div_ceil(pool.threads() * TASKS_A_THREAD).next_multiple_of(S::LANES);
        let edges = self.edges(width, strip);
        let height = (CACHED_INPUTS / source.width).clamp(MAX_TOKENS_A_TASK / 4, MAX_TOKENS_A_TASK);
        let inputs = &*inputs;
        let tops = self.routing.tops(inputs.tokens, height, 1);
        pool.fill_between(output, &self.routing.output_rows, &tops, &edges, |block| {
            self.simd.vectorize(
                #[inline(always)]
                || self.compute(inputs, width, block),
            );
        });
    }

    /// The columns that strips of the result lie between. No strip has rows of two matrices.
    pub fn edges(&self, width: usize, strip: usize) -> Vec<usize> {
        let mut edges = vec![];
        let mut start = 0;
        for matrix in &self.weights[..if self.op.glu.is_some() { 1 } else { self.weights.len() }] {
            edges.extend((start..start + matrix.rows).step_by(strip));
            start += matrix.rows;
        }
        edges.push(width);
        edges
    }

    #[inline(always)]
    fn compute(&self, inputs: &Inputs, width: usize, mut block: Block<'_, f32>) {
        let simd = self.simd;
        let tokens = block.rows();
        let columns = block.columns();
        let mut sums = vec![simd.splat(0.0); 2 * tokens.len()];
        let (sums, ups) = sums.split_at_mut(tokens.len());
        for column in columns.clone().step_by(S::LANES) {
            let count = S::LANES.min(columns.end - column);
            self.tile(inputs, column, tokens.start, sums);
            if let Some(activation) = self.op.glu {
                self.tile(inputs, width + column, tokens.start, ups);
                for (gate, &up) in sums.iter_mut().zip(&*ups) {
                    *gate = rows::glu(simd, activation, *gate, up);
                }
            }
            for (token, &sum) in tokens.clone().zip(&*sums) {
                self.store(
                    sum,
                    token * width + column,
                    &mut block.row(token)[column - columns.start..][..count],
                );
            }
        }
    }

    /// The products with the stacked rows from `row` on, which starts a tile.
    #[inline(always)]
    fn tile(&self, inputs: &Inputs, row: usize, first_token: usize, sums: &mut [S::Floats]) {
        let weights = self.weights_at(row, self.routing.expert(first_token));
        sums.fill(weights.start(self.simd));
        kernel(weights.format)(self.simd, weights.bytes, inputs, first_token, sums);
        for sum in sums {
            *sum = weights.finish(self.simd, *sum);
        }
    }

    /// The tile that starts at one of an expert's stacked rows.
    #[inline(always)]
    pub fn weights_at(&self, mut row: usize, expert: usize) -> Weights<'_, S> {
        let mut matrix = 0;
        let mut before = 0;
        while row >= self.weights[matrix].rows {
            row -= self.weights[matrix].rows;
            before += self.op.weights[matrix].rows;
            matrix += 1;
        }
        let scale = self.op.weights[matrix].scale_of(expert * self.weights[matrix].rows);
        let matrix = &self.weights[matrix];
        let bias = match &self.op.bias {
            Some(bias) => {
                let own = &bias[before + expert * matrix.rows + row..][..S::LANES.min(matrix.rows - row)];
                rows::load_some(self.simd, own)
            }
            None => self.simd.splat(0.0),
        };
        let bytes = matrix.tile(self.arena, expert * matrix.rows.div_ceil(S::LANES) + row / S::LANES);
        Weights { format: matrix.format, bytes, bias, scale }
    }

    /// The columns of the result that two tiles give.
    #[inline(always)]
    pub fn pair_width(&self) -> usize {
        if self.op.glu.is_some() { S::LANES } else { 2 * S::LANES }
    }

    /// The two tiles for up to [`Self::pair_width`] of `width` columns. Where one is enough, it is used twice.
    #[inline(always)]
    pub fn pair(&self, columns: &Range<usize>, width: usize, expert: usize) -> [Weights<'_, S>; 2] {
        let distance = match self.op.glu {
            Some(_) => width,
            None if columns.len() > S::LANES => S::LANES,
            None => 0,
        };
        [self.weights_at(columns.start, expert), self.weights_at(columns.start + distance, expert)]
    }

    /// [`Self::store`] for a token's sums with a [`Self::pair`].
    #[inline(always)]
    pub fn store_pair(
        &self,
        pair: &[Weights<'_, S>; 2],
        sums: [S::Floats; 2],
        at: usize,
        results: &mut [f32],
    ) {
        let first = pair[0].finish(self.simd, sums[0]);
        let second = pair[1].finish(self.simd, sums[1]);
        if let Some(activation) = self.op.glu {
            self.store(rows::glu(self.simd, activation, first, second), at, results);
        } else if results.len() == 2 * S::LANES {
            self.store(first, at, &mut results[..S::LANES]);
            self.store(second, at + S::LANES, &mut results[S::LANES..]);
        } else {
            for (half, results) in results.chunks_mut(S::LANES).enumerate() {
                self.store([first, second][half], at + half * S::LANES, results);
            }
        }
    }

    /// Applies the last fused steps to up to a vector of results, which lie `at` that place in the output.
    #[inline(always)]
    pub fn store(&self, mut sum: S::Floats, at: usize, results: &mut [f32]) {
        let simd = self.simd;
        if let Some(activation) = self.op.activation {
            sum = rows::glu(simd, activation, sum, simd.splat(1.0));
        }
        if let Some(residual) = self.residual {
            sum = simd.add(sum, rows::load_some(simd, &residual[at..][..results.len()]));
        }
        rows::store_some(simd, sum, results);
    }
}
