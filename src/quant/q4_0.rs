//! Q4_0: an f16 scale, then 32 nibbles centered on 8.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half, read_nibble};
use super::encode::{self, Encode, Encoder, Packed, Source, symmetric};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 18;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..18;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * (f32::from(read_nibble(&block[2..], index)) - 8.0);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let (scale, codes) = symmetric::fit_integers::<8, S>(source);
        block.put_half(0, scale);
        block.put_nibbles(2, &codes);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 15;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        Group::centered(tile.simd, tile.nibbles(2), [tile.half(0); 2], 8)
    }
}
