//! F8_SCALED: 64 values of F8_E4M3, then an f32 scale.
//!
//! No file has it. It holds a folder's FP8 weights exactly, whether their scales are by tensor, by row or by block.

use std::ops::Range;

use super::block::{Block, Dense, Tile};
use super::f8_e4m3::{SHRINKAGE, VALUES, shrunk};
use crate::simd::Simd;

const SCALE: usize = 64;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 64;
    const BYTES: usize = 68;
    const QUADS: Range<usize> = 0..SCALE;

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale: f32 = bytemuck::pod_read_unaligned(&block[SCALE..]);
        for (value, &code) in values.iter_mut().zip(block) {
            *value = VALUES[usize::from(code)] * scale;
        }
    }
}

impl Dense for Layout {
    #[inline(always)]
    fn load<S: Simd>(tile: Tile<'_, S>, column: usize) -> S::Floats {
        let simd = tile.simd;
        let words = simd.shift_left(tile.word(column / 4 * 4), 24 - column % 4 * 8);
        simd.mul(shrunk(simd, words), simd.mul(bytemuck::cast(tile.word(SCALE)), simd.splat(SHRINKAGE)))
    }
}
