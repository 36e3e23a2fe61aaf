//! Q1_0: an f16 scale, then 128 signs, a bit each.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 128;
    const BYTES: usize = 18;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..18;

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        for (index, value) in values.iter_mut().enumerate() {
            *value = if read_bits(&block[2..], index, 1) == 1 { scale } else { -scale };
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 2;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let quants = tile.join_bits([tile.simd.splat_word(0); 8], tile.word(2 + 4 * group), 1);
        Group::centered(tile.simd, quants, [tile.half(0); 2], 1)
    }
}
