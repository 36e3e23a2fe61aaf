//! F8_E4M3: a sign, four bits of exponent and three of mantissa. It has no infinity, and its largest number is 448.

use std::ops::Range;

use bytemuck::cast;

use super::block::{Block, Dense, Tile};
use crate::simd::Simd;

/// With either sign. Kernels read it as 480, so it is refused as weights are read.
pub(crate) const NAN: u8 = 0x7f;
/// How much too small [`shrunk`] is.
pub(super) const SHRINKAGE: f32 = 256.0;

/// Without its sign, and as if no code were NaN.
pub(super) const fn magnitude(code: u8) -> f32 {
    let exponent = (code >> 3) & 15;
    let mantissa = (code & 7) as u32;
    (if exponent == 0 { mantissa } else { (8 + mantissa) << (exponent - 1) }) as f32 / 512.0
}

pub(super) static VALUES: [f32; 256] = {
    let mut values = [f32::NAN; 256];
    let mut code = 0;
    while code < NAN {
        values[code as usize] = magnitude(code);
        values[code as usize + 128] = -magnitude(code);
        code += 1;
    }
    values
};

/// [`shrunk`] without the sign.
#[inline(always)]
pub(super) fn shrunk_magnitude<S: Simd>(simd: S, words: S::Words) -> S::Floats {
    // No f32 on the way is subnormal, as processors multiply those slowly.
    let as_if_normal = cast(simd.or(simd.bits(words, 4, 0x07f0_0000), simd.splat_word(112 << 23)));
    let as_if_subnormal = simd.mul_add(as_if_normal, simd.splat(2.0), simd.splat(-1.0 / 16384.0));
    simd.min(as_if_normal, as_if_subnormal)
}

/// The number in the top byte of each word, over [`SHRINKAGE`].
#[inline(always)]
pub(super) fn shrunk<S: Simd>(simd: S, words: S::Words) -> S::Floats {
    cast(simd.or(cast(shrunk_magnitude(simd, words)), simd.and(words, simd.splat_word(1 << 31))))
}

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 1;
    const BYTES: usize = 1;
    const SHORT_FIELD: Range<usize> = 0..1;

    fn decode(block: &[u8], values: &mut [f32]) {
        values[0] = VALUES[usize::from(block[0])];
    }
}

impl Dense for Layout {
    #[inline(always)]
    fn load<S: Simd>(tile: Tile<'_, S>, column: usize) -> S::Floats {
        let simd = tile.simd;
        simd.mul(shrunk(simd, simd.shift_left(tile.byte(column), 24)), simd.splat(SHRINKAGE))
    }
}
