//! IQ4_NL: an f16 scale, then 32 nibbles that pick unevenly spaced levels.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, raised, read_half, read_nibble};
use super::encode::{
    self, Encode, Encoder, Lanes, Packed, Source,
    symmetric::{self, Levels},
};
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
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        decode_levels(&block[2..], read_half(block, 0), values);
    }
}

pub(super) struct Uneven;

impl Uneven {
    /// The lower of two codes in a row, of which one is the nearest; the levels of both; and the value midway.
    #[inline(always)]
    fn neighbours<S: Simd>(value: Lanes<S>) -> [Lanes<S>; 4] {
        const FOLLOWING: [u8; 16] = {
            let mut levels = raised(LEVELS, ZERO);
            levels.rotate_left(1);
            levels
        };
        // This cubic is within 0.13 of `n` midway between levels `n` and `n + 1`.
        let value = value.clamp(Self::LOW, Self::HIGH);
        let code = (((value * -1.493e-6 - 1.203e-5) * value + 0.081_74) * value + 7.404).nearest(0.0, 14.0);
        let low = code.look_up(const { raised(LEVELS, ZERO) }) + Self::LOW;
        let high = code.look_up(FOLLOWING) + Self::LOW;
        [code, low, high, (low + high) * 0.5]
    }
}

impl Levels for Uneven {
    const LOW: f32 = LEVELS[0] as f32;
    const HIGH: f32 = LEVELS[15] as f32;

    #[inline(always)]
    fn nearest<S: Simd>(value: Lanes<S>) -> Lanes<S> {
        let [_, low, high, midway] = Self::neighbours(value);
        value.if_less(midway, low, high)
    }

    #[inline(always)]
    fn code<S: Simd>(value: Lanes<S>) -> Lanes<S> {
        let [code, _, _, midway] = Self::neighbours(value);
        value.if_less(midway, code, code + 1.0)
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let (scale, codes) = symmetric::fit::<Uneven, S>(source);
        block.put_half(0, scale);
        block.put_nibbles(2, &codes);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = raised(LEVELS, ZERO)[15];

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        unpack_levels(tile, 2, tile.half(0))
    }
}
