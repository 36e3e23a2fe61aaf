//! Q8_0: an f16 scale, then 32 signed bytes.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use super::encode::{self, Encode, Encoder, Lanes, Packed, Source};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 34;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..34;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        for (value, &quant) in values.iter_mut().zip(&block[2..]) {
            *value = scale * f32::from(quant as i8);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let scale = Lanes::extreme(source.values).abs() / 127.0;
        block.put_half(0, scale);
        let inverse = scale.reciprocal();
        for (index, &value) in source.values.iter().enumerate() {
            // Halves round away from zero.
            let size = value.abs() * inverse;
            let whole = size.floor(127.0);
            let size = (size - whole).if_less(size.splat(0.5), whole, whole + 1.0);
            block.put(2 + index, 0, 8, value.if_less(value.splat(0.0), -size, size));
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 255;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        let mut quants = tile.bit_plane(2, 0, 8);
        for word in &mut quants {
            *word = tile.simd.xor(*word, tile.simd.splat_word(0x8080_8080));
        }
        Group::centered(tile.simd, quants, [tile.half(0); 2], 128)
    }
}
