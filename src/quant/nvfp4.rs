//! NVFP4: four unsigned E4M3 scales, then 16 four-bit floats (E2M1) for each.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, raised};
use super::f8_e4m3::{self, NAN, SHRINKAGE};
use super::mxfp4::DOUBLED;
use crate::simd::Simd;

const CODES: usize = 4;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 64;
    const BYTES: usize = 36;
    const QUADS: Range<usize> = CODES..36;

    fn decode(block: &[u8], values: &mut [f32]) {
        for (part, values) in values.chunks_exact_mut(16).enumerate() {
            // ggml ignores the sign, and takes the positive NaN for 0.
            let scale = if block[part] == NAN { 0.0 } else { 0.5 * f8_e4m3::magnitude(block[part]) };
            for (index, value) in values.iter_mut().enumerate() {
                let code = (block[CODES + 8 * part + index % 8] >> (index / 8 * 4)) & 15;
                *value = scale * f32::from(DOUBLED[usize::from(code)]);
            }
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 24;
    const HALVES: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let nibbles = tile.look_up(const { raised(DOUBLED, 12) }, tile.nibbles(CODES + 16 * group));
        let quants =
            [nibbles[0], nibbles[1], nibbles[4], nibbles[5], nibbles[2], nibbles[3], nibbles[6], nibbles[7]];
        let mut scales = [simd.splat(0.0); 2];
        for (scale, byte) in scales.iter_mut().zip(tile.fields::<2>(0, 16 * group, 8, 8)) {
            let is_number =
                simd.min(simd.to_floats(simd.xor(byte, simd.splat_word(NAN.into()))), simd.splat(1.0));
            let magnitude = f8_e4m3::shrunk_magnitude(simd, simd.shift_left(byte, 24));
            *scale = simd.mul(magnitude, simd.mul(is_number, simd.splat(0.5 * SHRINKAGE)));
        }
        Group::centered(simd, quants, scales, 12)
    }
}
