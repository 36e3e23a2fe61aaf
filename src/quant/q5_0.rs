//! Q5_0: an f16 scale, 32 fifth bits, then 32 nibbles; quants are centered on 16.

use std::ops::Range;

use super::block::{
    Block, Encoder, Group, Quantized, Tile, read_half, read_nibble, write_half, write_nibble,
};
use super::fit::{extreme, reciprocal};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 22;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 6..22;
    const ENCODE: Option<Encoder> = Some(encode);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * (f32::from(read_five_bits(&block[2..], index)) - 16.0);
        }
    }
}

/// Quant `index` of `bytes`, which start at the fifth bits.
pub(super) fn read_five_bits(bytes: &[u8], index: usize) -> u8 {
    read_nibble(&bytes[4..], index) | ((bytes[index / 8] >> (index % 8)) & 1) << 4
}

/// The quants whose fifth bits start at `offset`.
#[inline(always)]
pub(super) fn unpack_five_bits<S: Simd>(tile: Tile<'_, S>, offset: usize) -> [S::Words; 8] {
    tile.join_bits(tile.nibbles(offset + 4), tile.word(offset), 4)
}

fn encode(values: &[f32], block: &mut [u8]) {
    let scale = extreme(values) / -16.0;
    write_half(block, 0, scale);
    let inverse = reciprocal(scale);
    for (index, value) in values.iter().enumerate() {
        let quant = ((value * inverse + 16.5) as u8).min(31);
        write_nibble(&mut block[6..], index, quant);
        block[2 + index / 8] |= (quant >> 4) << (index % 8);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 31;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        Group::centered(tile.simd, unpack_five_bits(tile, 2), [tile.half(0); 2], 16)
    }
}
