//! IQ4_NL: an f16 scale, then 32 nibbles that pick unevenly spaced levels.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, raised, read_half, read_nibble};
use crate::simd::Simd;

const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const ZERO: u8 = LEVELS[0].unsigned_abs();

const LEVELS_IN_WORDS: [u32; 4] = {
    let mut words = [0; 4];
    let mut index = 0;
    while index < 16 {
        words[index / 4] |= (LEVELS[index] as u8 as u32) << (index % 4 * 8);
        index += 1;
    }
    words
};

/// Decodes the 32 nibbles that `bytes` start with.
pub(super) fn decode_levels(bytes: &[u8], scale: f32, values: &mut [f32]) {
    for (index, value) in values.iter_mut().enumerate() {
        *value = scale * f32::from(LEVELS[usize::from(read_nibble(bytes, index))]);
    }
}

/// The group whose nibbles are at `offset`.
#[inline(always)]
pub(super) fn unpack_levels<S: Simd>(tile: Tile<'_, S>, offset: usize, scale: S::Floats) -> Group<S> {
    let quants = tile.look_up(const { raised(LEVELS, ZERO) }, tile.nibbles(offset));
    Group::centered(tile.simd, quants, [scale; 2], ZERO)
}

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 18;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..18;
    const CODEBOOK: &[u32] = &LEVELS_IN_WORDS;

    fn decode(block: &[u8], values: &mut [f32]) {
        decode_levels(&block[2..], read_half(block, 0), values);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = raised(LEVELS, ZERO)[15];

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        unpack_levels(tile, 2, tile.half(0))
    }
}
