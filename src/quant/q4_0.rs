//! Q4_0: an f16 scale, then 32 nibbles centered on 8.

use std::ops::Range;

use super::block::{
    Block, Encoder, Group, Quantized, Tile, read_half, read_nibble, write_half, write_nibble,
};
use super::fit::{extreme, reciprocal};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 18;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..18;
    const ENCODE: Option<Encoder> = Some(encode);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = read_half(block, 0);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * (f32::from(read_nibble(&block[2..], index)) - 8.0);
        }
    }
}

fn encode(values: &[f32], block: &mut [u8]) {
    let scale = extreme(values) / -8.0;
    write_half(block, 0, scale);
    let inverse = reciprocal(scale);
    for (index, value) in values.iter().enumerate() {
        write_nibble(&mut block[2..], index, ((value * inverse + 8.5) as u8).min(15));
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 15;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        Group::centered(tile.simd, tile.nibbles(2), [tile.half(0); 2], 8)
    }
}
