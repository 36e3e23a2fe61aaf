//! Q5_0: an f16 scale, 32 fifth bits, then 32 nibbles; quants are centered on 16.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half, read_nibble};
use super::encode::{self, Encode, Encoder, Lanes, Packed, Source, symmetric};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 22;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 6..22;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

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

#[inline(always)]
pub(super) fn put_five_bits<S: Simd>(block: &mut Packed<S>, offset: usize, codes: &[Lanes<S>; 32]) {
    block.put_nibbles(offset + 4, codes);
    for (index, &code) in codes.iter().enumerate() {
        block.put_high(offset, index, 1, code, 4);
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let (scale, codes) = symmetric::fit_integers::<16, S>(source);
        block.put_half(0, scale);
        put_five_bits(block, 2, &codes);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 31;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        Group::centered(tile.simd, unpack_five_bits(tile, 2), [tile.half(0); 2], 16)
    }
}
