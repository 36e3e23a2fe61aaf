//! TQ2_0: 256 pairs of bits in Q2_K's order, centered on 1, then an f16 scale.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use super::q2_k::{read_pair, unpack_pairs};
use crate::simd::Simd;

const SCALE: usize = 64;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 66;
    const SHORT_FIELD: Range<usize> = SCALE..66;
    const QUADS: Range<usize> = 0..SCALE;

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, SCALE);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * (f32::from(read_pair(block, index)) - 1.0);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 3;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        Group::centered(tile.simd, unpack_pairs(tile, 0, group), [tile.half(SCALE); 2], 1)
    }
}
