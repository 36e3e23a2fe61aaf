//! Q5_K: Q4_K with 256 fifth bits before the nibbles. Group `n` has bit `n` of those 32 bytes.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile};
use super::encode::{self, Encode, Encoder, Packed, Source, affine};
use super::q4_k::{put_scales_and_nibbles, read_scales, with_scales};
use crate::simd::Simd;

const FIFTH_BITS: usize = 16;
const NIBBLES: usize = 48;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 176;
    const SHORT_FIELD: Range<usize> = 0..4;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        for (group, values) in values.chunks_exact_mut(32).enumerate() {
            let (scale, minimum) = read_scales(block, group);
            for (index, value) in values.iter_mut().enumerate() {
                let low = (block[NIBBLES + group / 2 * 32 + index] >> (group % 2 * 4)) & 15;
                let fifth = (block[FIFTH_BITS + index] >> group) & 1;
                *value = scale * f32::from(low | fifth << 4) - minimum;
            }
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let fitted = affine::fit_stepped(source, 31.0, 63.0);
        put_scales_and_nibbles(block, NIBBLES, &fitted);
        for (group, codes) in fitted.codes.chunks_exact(32).enumerate() {
            block.put_plane(FIFTH_BITS, group, 1, codes, 4);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 31;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let low = tile.bit_plane(NIBBLES + group / 2 * 32, group % 2 * 4, 4);
        with_scales(tile, group, tile.join(low, tile.bit_plane(FIFTH_BITS, group, 1), 4))
    }
}
