//! TQ1_0: 256 ternary digits centered on 1, then an f16 scale.
//!
//! A byte is a fraction of 256 whose first digits in base 3 are weights. Runs of 32, 16 and 4 bytes hold five, five and
//! four digits a byte, and each run gives all its first digits, then all its second ones.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use crate::simd::Simd;

const SCALE: usize = 52;

/// The byte that holds a weight, and the power of 3 that makes its digit the first.
const fn place(index: usize) -> (usize, u8) {
    let (first, start, length) = match index {
        ..160 => (0, 0, 32),
        160..240 => (160, 32, 16),
        _ => (240, 48, 4),
    };
    (start + (index - first) % length, 3u8.pow(((index - first) / length) as u32))
}

/// For each group, the place of every fourth weight.
const PLACES: [[(usize, u8); 8]; 8] = {
    let mut places = [[(0, 0); 8]; 8];
    let mut word = 0;
    while word < 64 {
        places[word / 8][word % 8] = place(4 * word);
        word += 1;
    }
    places
};

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 54;
    const SHORT_FIELD: Range<usize> = SCALE..54;
    const QUADS: Range<usize> = 0..48;

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, SCALE);
        for (index, value) in values.iter_mut().enumerate() {
            let (byte, power) = place(index);
            let digit = (3 * u16::from(block[byte].wrapping_mul(power))) >> 8;
            *value = scale * (f32::from(digit) - 1.0);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 2;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        const EVEN: u32 = 0x00ff_00ff;
        let simd = tile.simd;
        let mut quants = [simd.splat_word(0); 8];
        for (quant, &(offset, power)) in quants.iter_mut().zip(&PLACES[group]) {
            // Every other byte at a time, so that each has room for its products.
            for shift in [0, 8] {
                let bytes = simd.bits(tile.word(offset), shift, EVEN);
                let rest = simd.bits(simd.mul_words(bytes, simd.splat_word(power.into())), 0, EVEN);
                let tripled = simd.mul_words(rest, simd.splat_word(3));
                *quant = simd.or(*quant, simd.bits(tripled, 8 - shift, 0x0003_0003 << shift));
            }
        }
        Group::centered(simd, quants, [tile.half(SCALE); 2], 1)
    }
}
