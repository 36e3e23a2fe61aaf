//! Q6_K: 256 low nibbles, 256 high pairs of bits, a signed byte scale for each 16 values, then an f16 unit.
//! Quants are centered on 32.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use super::encode::{
    self, Encode, Encoder, Packed, Source,
    symmetric::{self, Integers},
};
use crate::simd::Simd;

const SCALES: usize = 192;
const UNIT: usize = 208;

/// The offset and shift of a group's low four bits, and of its high two.
#[inline(always)]
fn planes(group: usize) -> [(usize, usize); 2] {
    [(group / 4 * 64 + group % 2 * 32, group % 4 / 2 * 4), (128 + group / 4 * 32, group % 4 * 2)]
}

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 210;
    const SHORT_FIELD: Range<usize> = UNIT..210;
    const QUADS: Range<usize> = 0..UNIT;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, UNIT);
        for (index, value) in values.iter_mut().enumerate() {
            let [low, high] = planes(index / 32).map(|(offset, shift)| block[offset + index % 32] >> shift);
            let scale = unit * f32::from(block[SCALES + index / 16] as i8);
            *value = scale * (f32::from((low & 15) | (high & 3) << 4) - 32.0);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let fitted = symmetric::fit_stepped::<Integers<32>, S, 16>(source, 128.0, -7..=12);
        block.put_half(UNIT, fitted.unit);
        for (part, &steps) in fitted.steps.iter().enumerate() {
            block.put(SCALES + part, 0, 8, steps);
        }
        for (group, codes) in fitted.codes.chunks_exact(32).enumerate() {
            let [low, high] = planes(group);
            block.put_plane(low.0, low.1, 4, codes, 0);
            block.put_plane(high.0, high.1, 2, codes, 4);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 63;
    const HALVES: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let [low, high] = planes(group);
        let quants = tile.join(tile.bit_plane(low.0, low.1, 4), tile.bit_plane(high.0, high.1, 2), 4);
        // A byte at the top of a word converts with its sign, 2^24 times too large.
        let mut scales = [simd.mul(tile.half(UNIT), simd.splat(1.0 / 16_777_216.0)); 2];
        for (half, scale) in scales.iter_mut().enumerate() {
            let byte = simd.shift_right(tile.word(SCALES + group / 2 * 4), group % 2 * 16 + half * 8);
            *scale = simd.mul(*scale, simd.to_floats(simd.shift_left(byte, 24)));
        }
        Group::centered(simd, quants, scales, 32)
    }
}
