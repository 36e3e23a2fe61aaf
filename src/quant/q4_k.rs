//! Q4_K: two f16 units, a 6-bit scale and minimum for each of 8 groups, then 256 nibbles.
//!
//! Groups `2n` and `2n + 1` are the low and the high nibbles of the same 32 bytes.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use super::encode::{self, Encode, Encoder, Packed, Source, affine};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 144;
    const SHORT_FIELD: Range<usize> = 0..4;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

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
        let first = tile.word(4 + 4 * which);
        let shift = group % 4 * 8;
        let steps = if group < 4 {
            simd.bits(first, shift, 63)
        } else {
            simd.or(simd.bits(tile.word(12), shift + 4 * which, 15), simd.bits(first, shift + 2, 48))
        };
        *factor = simd.mul(*factor, simd.to_floats(steps));
    }
    Group { quants, scales: [factors[0]; 2], zero: None, offsets: [factors[1]; 2] }
}

/// The units and steps that [`read_scales`] reads, and the codes' low nibbles at `offset`.
#[inline(always)]
pub(super) fn put_scales_and_nibbles<S: Simd>(
    block: &mut Packed<S>,
    offset: usize,
    fitted: &affine::Stepped<S, 8>,
) {
    for which in 0..2 {
        block.put_half(2 * which, fitted.units[which]);
        for group in 0..4 {
            let first = fitted.steps[group][which];
            let last = fitted.steps[group + 4][which];
            block.put(4 + 4 * which + group, 0, 6, first);
            block.put_high(4 + 4 * which + group, 6, 2, last, 4);
            block.put(12 + group, 4 * which, 4, last);
        }
    }
    for (group, codes) in fitted.codes.chunks_exact(32).enumerate() {
        block.put_plane(offset + group / 2 * 32, group % 2 * 4, 4, codes, 0);
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        put_scales_and_nibbles(block, 16, &affine::fit_stepped(source, 15.0, 63.0));
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 15;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        with_scales(tile, group, tile.bit_plane(16 + group / 2 * 32, group % 2 * 4, 4))
    }
}
