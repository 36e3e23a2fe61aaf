//! Q2_0: an f16 scale, then 64 pairs of bits in order, centered on 1.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 64;
    const BYTES: usize = 18;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..18;

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * (read_bits(&block[2..], 2 * index, 2) as f32 - 1.0);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 3;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let mut quants: [_; 8] = tile.fields(2 + 8 * group, 0, 8, 8);
        for word in &mut quants {
            // Copies of the byte, each of which has another pair at the bottom of a byte of the word.
            let twice = simd.or(*word, simd.shift_left(*word, 12));
            *word = simd.and(simd.or(twice, simd.shift_left(twice, 6)), simd.splat_word(0x0303_0303));
        }
        Group::centered(simd, quants, [tile.half(0); 2], 1)
    }
}
