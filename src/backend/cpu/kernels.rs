//! The product of one tile of weights with some tokens, written once for all formats.
//!
//! Weights are unpacked into registers once and serve every token. A token's result is the same bits
//! whatever other tokens there are.

use std::marker::PhantomData;
use std::ops::Range;

use super::inputs::{ByteGroup, Inputs};
use crate::quant::{Dense, Format, GROUP, Group, Quantized, Tile, Visitor};
use crate::simd::Simd;

/// Columns of a dense tile that are in registers at once.
pub(super) const DENSE_STEP: usize = 8;

/// The steps of a dense tile that are read from one [`Tile`], and its bytes.
#[inline(always)]
pub(super) const fn dense_run<S: Simd, B: Dense>() -> (usize, usize) {
    let steps = B::VALUES.div_ceil(DENSE_STEP);
    (steps, steps * DENSE_STEP / B::VALUES * B::BYTES * S::LANES)
}

/// Adds to `sums` the products of a tile with the tokens from the given one on, a vector each.
pub(super) type Kernel<S> = fn(S, &[u8], &Inputs, usize, &mut [<S as Simd>::Floats]);

pub(super) fn kernel<S: Simd>(format: Format) -> Kernel<S> {
    format.visit(Select(PhantomData))
}

struct Select<S>(PhantomData<S>);

/// Compiles `$product` twice, so that a single token's sum stays in a register.
macro_rules! with_single_token_case {
    ($product:expr) => {
        |simd, tile, inputs, first, sums| {
            simd.vectorize(
                #[inline(always)]
                || match *sums {
                    [sum] => {
                        let mut single = [sum];
                        $product(simd, tile, inputs, first, &mut single);
                        sums[0] = single[0];
                    }
                    _ => $product(simd, tile, inputs, first, sums),
                },
            )
        }
    };
}

impl<S: Simd> Visitor for Select<S> {
    type Output = Kernel<S>;

    fn dense<B: Dense>(self) -> Kernel<S> {
        with_single_token_case!(dense::<S, B>)
    }

    fn quantized<B: Quantized>(self) -> Kernel<S> {
        with_single_token_case!(quantized::<S, B>)
    }
}

#[inline(always)]
fn dense<S: Simd, B: Dense>(simd: S, tile: &[u8], inputs: &Inputs, first: usize, sums: &mut [S::Floats]) {
    let (steps, run_bytes) = const { dense_run::<S, B>() };
    for (run, bytes) in tile.chunks_exact(run_bytes).enumerate() {
        for step in 0..steps {
            simd.prefetch_soon_after(&bytes[step * (run_bytes / steps)..][..run_bytes / steps]);
            let mut weights = [simd.splat(0.0); DENSE_STEP];
            for (column, weight) in weights.iter_mut().enumerate() {
                *weight = B::load(Tile { simd, bytes }, step * DENSE_STEP + column);
            }
            let inputs = &inputs.floats[(run * steps + step) * inputs.tokens + first..][..sums.len()];
            for (sum, input) in sums.iter_mut().zip(inputs) {
                let mut part = simd.mul(weights[0], simd.splat(input[0]));
                for column in 1..DENSE_STEP {
                    part = simd.mul_add(weights[column], simd.splat(input[column]), part);
                }
                *sum = simd.add(*sum, part);
            }
        }
    }
}

#[inline(always)]
fn quantized<S: Simd, B: Quantized>(
    simd: S,
    tile: &[u8],
    inputs: &Inputs,
    first: usize,
    sums: &mut [S::Floats],
) {
    let groups = B::VALUES / GROUP;
    let group_bytes = B::BYTES * S::LANES / groups;
    for (block, bytes) in tile.chunks_exact(B::BYTES * S::LANES).enumerate() {
        for group in 0..groups {
            simd.prefetch_after(&bytes[group * group_bytes..][..group_bytes]);
            let weights = B::unpack(Tile { simd, bytes }, group);
            let inputs = &inputs.bytes[(block * groups + group) * inputs.tokens + first..][..sums.len()];
            for (sum, input) in sums.iter_mut().zip(inputs) {
                let mut dots = [simd.splat(0.0); 2];
                for (part, dot) in dots.iter_mut().enumerate().take(parts(B::HALVES)) {
                    let (words, which) = part_of(B::HALVES, part);
                    *dot = simd.to_floats(simd.dot(
                        &weights.quants[words.clone()],
                        B::LARGEST,
                        &input.quants[words],
                    ));
                    if let Some(zero) = weights.zero {
                        *dot = without_zero(simd, *dot, input.sums[which], zero);
                    }
                }
                *sum = add_group(simd, B::HALVES, weights.zero.is_some(), &weights, input, dots, *sum);
            }
        }
    }
}

/// How many parts of a group have scales of their own.
#[inline(always)]
pub(super) fn parts(halves: bool) -> usize {
    if halves { 2 } else { 1 }
}

/// A part's words, and its place in [`ByteGroup::sums`].
#[inline(always)]
pub(super) fn part_of(halves: bool, part: usize) -> (Range<usize>, usize) {
    if halves { (4 * part..4 * part + 4, part) } else { (0..8, 2) }
}

/// Takes the weights' zero off their dot product with inputs of that `sum`. It is exact, as all are small integers.
#[inline(always)]
pub(super) fn without_zero<S: Simd>(simd: S, dot: S::Floats, sum: f32, zero: u8) -> S::Floats {
    simd.mul_add(simd.splat(sum), simd.splat(-f32::from(zero)), dot)
}

/// Adds the scaled dot products of a group's parts. If it is `centered`, its zero has been taken off them.
#[inline(always)]
pub(super) fn add_group<S: Simd>(
    simd: S,
    halves: bool,
    centered: bool,
    weights: &Group<S>,
    input: &ByteGroup,
    dots: [S::Floats; 2],
    sum: S::Floats,
) -> S::Floats {
    let mut scaled = simd.mul(dots[0], weights.scales[0]);
    if halves {
        scaled = simd.mul_add(dots[1], weights.scales[1], scaled);
    }
    for part in 0..if centered { 0 } else { parts(halves) } {
        scaled = simd.mul_add(weights.offsets[part], simd.splat(input.sums[part_of(halves, part).1]), scaled);
    }
    simd.mul_add(scaled, simd.splat(input.scale), sum)
}
