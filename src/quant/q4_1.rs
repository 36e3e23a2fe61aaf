//! Q4_1: an f16 scale and offset, then 32 nibbles.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half, read_nibble};
use super::encode::{self, Encode, Encoder, Packed, Source, affine};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 20;
    const SHORT_FIELD: Range<usize> = 0..4;
    const QUADS: Range<usize> = 4..20;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        let offset = read_half(block, 2);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * f32::from(read_nibble(&block[4..], index)) + offset;
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let ([scale, offset], codes) = affine::fit(source, 15.0);
        block.put_half(0, scale);
        block.put_half(2, offset);
        block.put_nibbles(4, &codes);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 15;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        Group { quants: tile.nibbles(4), scales: [tile.half(0); 2], zero: None, offsets: [tile.half(2); 2] }
    }
}
