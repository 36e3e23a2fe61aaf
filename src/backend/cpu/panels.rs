//! The product of dense weights with many tokens, where arithmetic is the limit and not memory.
//!
//! The sums of a panel of tokens with two tiles of weights stay in registers from the first column to the last. They
//! are added in another order than in [`super::kernels`], so an invariant batch does not come here.

use std::marker::PhantomData;
use std::ops::Range;

use super::inputs::{Inputs, Source};
use super::kernels::{DENSE_STEP, dense_run};
use super::mat_mul::{CACHED_INPUTS, Product};
use super::pool::{Block, Pool};
use super::rows;
use crate::graph::MatMul;
use crate::quant::{Dense, Quantized, Tile, Visitor};
use crate::simd::Simd;

/// With fewer, too much of the last panel would be padding.
const FEWEST_TOKENS: usize = 32;
pub(super) const LARGEST_PANEL: usize = 12;
/// Tasks cost little here, and the threads wait for the last.
const TASKS_A_THREAD: usize = 12;

/// For each token of a panel, its products with two tiles.
type Sums<S> = [[<S as Simd>::Floats; 2]; LARGEST_PANEL];

/// Multiplies two tiles with a panel, starting from their biases.
type Kernel<S> = fn(S, [&[u8]; 2], &[[f32; DENSE_STEP]], [<S as Simd>::Floats; 2], &mut Sums<S>);

pub(super) fn suits<S: Simd>(op: &MatMul, tokens: usize) -> bool {
    S::PANEL_TOKENS > 0
        && tokens >= FEWEST_TOKENS
        && op.experts.is_none()
        && op.weights.iter().all(|weight| weight.format.is_dense())
}

impl<S: Simd> Product<'_, S> {
    pub fn run_in_panels(&self, pool: &Pool, input: &[f32], inputs: &mut Inputs, output: &mut [f32]) {
        let source = Source { values: input, width: self.op.weights[0].columns, norm: self.op.norm.as_ref() };
        inputs.set_panels(self.simd, pool, source);
        let tokens = inputs.tokens;
        let width = output.len() / inputs.tokens;
        let bands = (tokens * source.width).div_ceil(CACHED_INPUTS).min(tokens / FEWEST_TOKENS);
        let strips = (pool.threads() * TASKS_A_THREAD).div_ceil(bands);
        let edges = self.edges(width, width.div_ceil(strips).next_multiple_of(2 * S::LANES));
        let inputs = &*inputs;
        pool.fill(output, tokens.div_ceil(bands).next_multiple_of(S::PANEL_TOKENS), &edges, |block| {
            self.simd.vectorize(
                #[inline(always)]
                || self.compute_panels(inputs, width, block),
            );
        });
    }

    #[inline(always)]
    fn compute_panels(&self, inputs: &Inputs, width: usize, mut block: Block<'_, f32>) {
        let simd = self.simd;
        let tokens = block.rows();
        let columns = block.columns();
        let steps = self.op.weights[0].columns.div_ceil(DENSE_STEP);
        let panels = tokens.len().div_ceil(S::PANEL_TOKENS);
        let mut sums: Sums<S> = [[simd.splat(0.0); 2]; LARGEST_PANEL];
        let stride = if self.op.glu.is_some() { S::LANES } else { 2 * S::LANES };
        for column in columns.clone().step_by(stride) {
            let own = column..columns.end.min(column + stride);
            let (first, second) = self.tile_pair(&own, width);
            let first = self.weights_at(first, 0);
            let second = self.weights_at(second, 0);
            let kernel = first.format.visit(Select(PhantomData));
            for (panel, top) in tokens.clone().step_by(S::PANEL_TOKENS).enumerate() {
                // The next tiles follow these in memory. Each panel fetches a share, so that none has to wait.
                for tile in [first.bytes, second.bytes] {
                    let share = tile.len().div_ceil(panels);
                    simd.prefetch(
                        tile.as_ptr().wrapping_add(stride / S::LANES * tile.len() + panel * share),
                        share,
                    );
                }
                let inputs = &inputs.floats[top * steps..][..S::PANEL_TOKENS * steps];
                let starts = [first.start(simd), second.start(simd)];
                kernel(simd, [first.bytes, second.bytes], inputs, starts, &mut sums);
                for pair in &mut sums[..S::PANEL_TOKENS] {
                    *pair = [first.finish(simd, pair[0]), second.finish(simd, pair[1])];
                }
                for (token, &[first, second]) in (top..tokens.end).zip(&sums[..S::PANEL_TOKENS]) {
                    let at = token * width + column;
                    let results = &mut block.row(token)[column - columns.start..][..own.len()];
                    if let Some(activation) = self.op.glu {
                        self.store(rows::glu(simd, activation, first, second), at, results);
                    } else if results.len() == 2 * S::LANES {
                        self.store(first, at, &mut results[..S::LANES]);
                        self.store(second, at + S::LANES, &mut results[S::LANES..]);
                    } else {
                        for (half, results) in results.chunks_mut(S::LANES).enumerate() {
                            self.store([first, second][half], at + half * S::LANES, results);
                        }
                    }
                }
            }
        }
    }

    /// The stacked rows that start the two tiles for some columns. Where one is enough, it is used twice.
    #[inline(always)]
    fn tile_pair(&self, columns: &Range<usize>, width: usize) -> (usize, usize) {
        let distance = match self.op.glu {
            Some(_) => width,
            None if columns.len() > S::LANES => S::LANES,
            None => 0,
        };
        (columns.start, columns.start + distance)
    }
}

struct Select<S>(PhantomData<S>);

impl<S: Simd> Visitor for Select<S> {
    type Output = Kernel<S>;

    fn dense<B: Dense>(self) -> Kernel<S> {
        |simd, tiles, panel, biases, sums| {
            simd.vectorize(
                #[inline(always)]
                || multiply::<S, B>(simd, tiles, panel, biases, sums),
            )
        }
    }

    fn quantized<B: Quantized>(self) -> Kernel<S> {
        unreachable!("only dense weights suit panels")
    }
}

#[inline(always)]
fn multiply<S: Simd, B: Dense>(
    simd: S,
    tiles: [&[u8]; 2],
    panel: &[[f32; DENSE_STEP]],
    biases: [S::Floats; 2],
    results: &mut Sums<S>,
) {
    let (steps, run_bytes) = const { dense_run::<S, B>() };
    let runs = tiles[0].chunks_exact(run_bytes).zip(tiles[1].chunks_exact(run_bytes));
    let mut sums = [biases; LARGEST_PANEL];
    for ((first, second), inputs) in runs.zip(panel.chunks_exact(steps * S::PANEL_TOKENS)) {
        for step in 0..steps {
            #[expect(clippy::needless_range_loop, reason = "it is the inner index, of each token's inputs")]
            for column in 0..DENSE_STEP {
                let first = B::load(Tile { simd, bytes: first }, step * DENSE_STEP + column);
                let second = B::load(Tile { simd, bytes: second }, step * DENSE_STEP + column);
                for token in 0..S::PANEL_TOKENS {
                    let input = simd.splat(inputs[step * S::PANEL_TOKENS + token][column]);
                    sums[token][0] = simd.mul_add(first, input, sums[token][0]);
                    sums[token][1] = simd.mul_add(second, input, sums[token][1]);
                }
            }
        }
    }
    *results = sums;
}
