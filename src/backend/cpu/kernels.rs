//! The product of one tile of weights with some tokens, written once for all formats.
//!
//! Weights are unpacked into registers once and serve every token. A token's result is the same bits
//! whatever other tokens there are.

use std::marker::PhantomData;

use super::inputs::Inputs;
use crate::quant::{Dense, Format, GROUP, Quantized, Tile, Visitor};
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
            simd.prefetch_after(&bytes[step * (run_bytes / steps)..][..run_bytes / steps]);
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
                let (scaled, offset);
                if B::HALVES {
                    let low = simd.to_floats(simd.dot(&weights.quants[..4], B::LARGEST, &input.quants[..4]));
                    let high = simd.to_floats(simd.dot(&weights.quants[4..], B::LARGEST, &input.quants[4..]));
                    scaled = simd.mul_add(low, weights.scales[0], simd.mul(high, weights.scales[1]));
                    let first_half = simd.mul_add(weights.offsets[0], simd.splat(input.half_sums[0]), *sum);
                    offset = simd.mul_add(weights.offsets[1], simd.splat(input.half_sums[1]), first_half);
                } else {
                    let dot = simd.to_floats(simd.dot(&weights.quants, B::LARGEST, &input.quants));
                    scaled = simd.mul(dot, weights.scales[0]);
                    offset = simd.mul_add(weights.offsets[0], simd.splat(input.sum), *sum);
                }
                *sum = simd.mul_add(scaled, simd.splat(input.scale), offset);
            }
        }
    }
}
