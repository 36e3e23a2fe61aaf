//! BF16: the upper half of an f32.

use std::ops::Range;

use half::bf16;

use super::block::{Block, Dense, Encoder, Tile};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 1;
    const BYTES: usize = 2;
    const SHORT_FIELD: Range<usize> = 0..2;
    const ENCODE: Option<Encoder> =
        Some(|values, block| block.copy_from_slice(&bf16::from_f32(values[0]).to_le_bytes()));

    fn decode(block: &[u8], values: &mut [f32]) {
        values[0] = f32::from_le_bytes([0, 0, block[0], block[1]]);
    }
}

impl Dense for Layout {
    #[inline(always)]
    fn load<S: Simd>(tile: Tile<'_, S>) -> S::Floats {
        bytemuck::cast(tile.simd.shift_left(tile.short(0), 16))
    }
}
