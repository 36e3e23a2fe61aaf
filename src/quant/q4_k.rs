//! Q4_K: two f16 units, a 6-bit scale and minimum for each of 8 groups, then 256 nibbles.
//!
//! Groups `2n` and `2n + 1` are the low and the high nibbles of the same 32 bytes.

use std::array::from_fn;
use std::ops::Range;

use super::block::{Block, Encoder, Group, Quantized, Tile, read_half, write_half};
use super::fit::{Affine, nearest, reciprocal};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 144;
    const SHORT_FIELD: Range<usize> = 0..4;
    const ENCODE: Option<Encoder> = Some(encode);

    fn decode(block: &[u8], values: &mut [f32]) {
        for (group, values) in values.chunks_exact_mut(32).enumerate() {
            let (scale, minimum) = read_scales(block, group);
            for (value, byte) in values.iter_mut().zip(&block[16 + group / 2 * 32..]) {
                *value = scale * f32::from((byte >> (group % 2 * 4)) & 15) - minimum;
            }
        }
    }
}

/// A group's scale and minimum. Groups 4 to 7 keep their top two bits above those of groups 0 to 3.
pub(super) fn read_scales(block: &[u8], group: usize) -> (f32, f32) {
    let factor = |which: usize| {
        let first = block[4 + 4 * which + group % 4];
        let last = (block[12 + group % 4] >> (4 * which)) & 15;
        read_half(block, 2 * which) * f32::from(if group < 4 { first & 63 } else { last | (first >> 6) << 4 })
    };
    (factor(0), factor(1))
}

/// [`read_scales`] for every row of a tile.
#[inline(always)]
pub(super) fn with_scales<S: Simd>(tile: Tile<'_, S>, group: usize, quants: [S::Words; 8]) -> Group<S> {
    let simd = tile.simd;
    let mut factors = [tile.half(0), simd.sub(simd.splat(0.0), tile.half(2))];
    for (which, factor) in factors.iter_mut().enumerate() {
        let (first, shift) = (tile.word(4 + 4 * which), group % 4 * 8);
        let steps = if group < 4 {
            simd.bits(first, shift, 63)
        } else {
            simd.or(simd.bits(tile.word(12), shift + 4 * which, 15), simd.bits(first, shift + 2, 48))
        };
        *factor = simd.mul(*factor, simd.to_floats(steps));
    }
    Group { quants, scales: [factors[0]; 2], offsets: [factors[1]; 2] }
}

fn encode(values: &[f32], block: &mut [u8]) {
    let groups: [Affine<'_>; 8] = from_fn(|group| Affine::new(&values[32 * group..][..32], 15.0));
    let fits = groups.each_ref().map(Affine::search);
    let scale_unit = write_half(block, 0, fits.iter().map(|fit| fit.0).fold(0.0, f32::max) / 63.0);
    let minimum_unit = write_half(block, 2, fits.iter().map(|fit| fit.1).fold(0.0, f32::max) / 63.0);
    for (group, (fit, (scale, minimum))) in groups.iter().zip(fits).enumerate() {
        let around = |steps: f32| [-0.5, 0.5].map(|side| nearest(steps + side, 0.0, 63.0));
        let minimums = around(minimum * reciprocal(minimum_unit));
        let (_, steps) = around(scale * reciprocal(scale_unit))
            .into_iter()
            .flat_map(|scale| minimums.map(|minimum| [scale, minimum]))
            .map(|steps| (fit.error(steps[0] * scale_unit, steps[1] * minimum_unit), steps))
            .fold((f32::INFINITY, [0.0; 2]), |best, next| if next.0 < best.0 { next } else { best });
        for (which, steps) in steps.map(|steps| steps as u8).into_iter().enumerate() {
            if group < 4 {
                block[4 + 4 * which + group] |= steps;
            } else {
                block[4 * which + group] |= (steps >> 4) << 6;
                block[8 + group] |= (steps & 15) << (4 * which);
            }
        }
        let quants = fit.quants(steps[0] * scale_unit, steps[1] * minimum_unit);
        for (byte, quant) in block[16 + group / 2 * 32..].iter_mut().zip(quants) {
            *byte |= (quant as u8) << (group % 2 * 4);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 15;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        with_scales(tile, group, tile.bit_plane(16 + group / 2 * 32, group % 2 * 4, 4))
    }
}
