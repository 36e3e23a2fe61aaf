//! Q5_1: an f16 scale and offset, 32 fifth bits, then 32 nibbles.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use super::encode::{self, Encode, Encoder, Packed, Source, affine};
use super::q5_0::{put_five_bits, read_five_bits, unpack_five_bits};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 24;
    const SHORT_FIELD: Range<usize> = 0..4;
    const QUADS: Range<usize> = 8..24;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        let offset = read_half(block, 2);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * f32::from(read_five_bits(&block[4..], index)) + offset;
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let ([scale, offset], codes) = affine::fit(source, 31.0);
        block.put_half(0, scale);
        block.put_half(2, offset);
        put_five_bits(block, 4, &codes);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 31;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        Group {
            quants: unpack_five_bits(tile, 4),
            scales: [tile.half(0); 2],
            zero: None,
            offsets: [tile.half(2); 2],
        }
    }
}
