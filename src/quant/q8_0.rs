//! Q8_0: an f16 scale, then 32 signed bytes.

use std::ops::Range;

use super::block::{Block, Encoder, Group, Quantized, Tile, read_half, write_half};
use super::fit::{extreme, reciprocal};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 34;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..34;
    const ENCODE: Option<Encoder> = Some(encode);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        for (value, &quant) in values.iter_mut().zip(&block[2..]) {
            *value = scale * f32::from(quant as i8);
        }
    }
}

fn encode(values: &[f32], block: &mut [u8]) {
    let scale = extreme(values).abs() / 127.0;
    write_half(block, 0, scale);
    let inverse = reciprocal(scale);
    for (quant, value) in block[2..].iter_mut().zip(values) {
        *quant = (value * inverse).round() as i8 as u8;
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
