//! The product of dense weights with many tokens, where arithmetic is the limit and not memory.
//!
//! The sums of a panel of tokens with two tiles of weights stay in registers from the first column to the last. They
//! are added in another order than in [`super::kernels`], so an invariant batch does not come here.

use std::hint::black_box;
use std::marker::PhantomData;

use super::inputs::Inputs;
use super::kernels::{DENSE_STEP, dense_run};
use super::mat_mul::{CACHED_INPUTS, Product};
use super::pool::{Block, Pool};
use crate::graph::MatMul;
use crate::quant::{Dense, Format, Quantized, Tile, Visitor};
use crate::simd::{Extension, PairDots, Simd};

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
    /// With `bf16`, a product whose weights are all BF16 rounds its input to that too.
    pub fn run_in_panels(
        &self,
        bf16: Option<S::Bf16>,
        pool: &Pool,
        input: &[f32],
        inputs: &mut Inputs,
        output: &mut [f32],
    ) {
        let bf16 = bf16.filter(|_| self.weights.iter().all(|matrix| matrix.format == Format::BF16));
        let source = self.source(input);
        inputs.set_panels(self.simd, pool, source, bf16.is_some());
        let tokens = inputs.tokens;
        let width = output.len() / inputs.tokens;
        let bands = (tokens * source.width).div_ceil(CACHED_INPUTS).min(tokens / FEWEST_TOKENS);
        let strips = (pool.threads() * TASKS_A_THREAD).div_ceil(bands);
        let edges = self.edges(width, width.div_ceil(strips).next_multiple_of(2 * S::LANES));
        let inputs = &*inputs;
        pool.fill(output, tokens.div_ceil(bands).next_multiple_of(S::PANEL_TOKENS), &edges, |block| {
            self.simd.vectorize(
                #[inline(always)]
                || self.compute_panels(bf16, inputs, width, block),
            );
        });
    }

    #[inline(always)]
    fn compute_panels(
        &self,
        bf16: Option<S::Bf16>,
        inputs: &Inputs,
        width: usize,
        mut block: Block<'_, f32>,
    ) {
        let simd = self.simd;
        let tokens = block.rows();
        let columns = block.columns();
        let steps = self.op.weights[0].columns.div_ceil(DENSE_STEP);
        let panels = tokens.len().div_ceil(S::PANEL_TOKENS);
        let mut sums: Sums<S> = [[simd.splat(0.0); 2]; LARGEST_PANEL];
        let stride = self.pair_width();
        for column in columns.clone().step_by(stride) {
            let own = column..columns.end.min(column + stride);
            let pair = self.pair(&own, width, 0);
            let [first, second] = &pair;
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
                let tiles = [first.bytes, second.bytes];
                match bf16 {
                    Some(bf16) if S::Bf16::EXISTS => bf16.vectorize(
                        #[inline(always)]
                        || multiply_pairs(simd, bf16, tiles, inputs, starts, &mut sums),
                    ),
                    _ => kernel(simd, tiles, inputs, starts, &mut sums),
                }
                for (token, &sums) in (top..tokens.end).zip(&sums[..S::PANEL_TOKENS]) {
                    let results = &mut block.row(token)[column - columns.start..][..own.len()];
                    self.store_pair(&pair, sums, token * width + column, results);
                }
            }
        }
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
    // Given a whole step at once, the compiler loads ahead, and with 16 registers spills: that halves the speed.
    let columns = if S::PANEL_TOKENS == LARGEST_PANEL { DENSE_STEP } else { black_box(DENSE_STEP) };
    let mut sums = [biases; LARGEST_PANEL];
    for ((first, second), inputs) in runs.zip(panel.chunks_exact(steps * S::PANEL_TOKENS)) {
        for step in 0..steps {
            #[expect(clippy::needless_range_loop, reason = "it is the inner index, of each token's inputs")]
            for column in 0..columns.min(DENSE_STEP) {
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

/// [`multiply`] for BF16 weights, and a panel whose steps start with their values in BF16.
#[inline(always)]
fn multiply_pairs<S: Simd>(
    simd: S,
    bf16: S::Bf16,
    tiles: [&[u8]; 2],
    panel: &[[f32; DENSE_STEP]],
    biases: [S::Floats; 2],
    results: &mut Sums<S>,
) {
    let step_bytes = 2 * DENSE_STEP * S::LANES;
    let steps = tiles[0].chunks_exact(step_bytes).zip(tiles[1].chunks_exact(step_bytes));
    let mut sums = [biases; LARGEST_PANEL];
    for ((first, second), inputs) in steps.zip(panel.chunks_exact(S::PANEL_TOKENS)) {
        for pair in 0..DENSE_STEP / 2 {
            let mut weights = [simd.splat_word(0); 2];
            for (weights, bytes) in weights.iter_mut().zip([first, second]) {
                let tile = Tile { simd, bytes };
                *weights = simd.or(tile.short(4 * pair), simd.shift_left(tile.short(4 * pair + 2), 16));
            }
            for (sums, inputs) in sums.iter_mut().zip(inputs) {
                let input = simd.splat_word(inputs[pair].to_bits());
                sums[0] = bf16.add_pairs(weights[0], input, sums[0]);
                sums[1] = bf16.add_pairs(weights[1], input, sums[1]);
            }
        }
    }
    *results = sums;
}
