//! BF16: the upper half of an f32.

use std::ops::Range;

use half::bf16;

use super::block::{Block, Dense, Tile};
use super::encode::Encoder;
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 1;
    const BYTES: usize = 2;
    const SHORT_FIELD: Range<usize> = 0..2;
    const ENCODE: Option<Encoder> = Some(|plain, bytes| {
        for (stored, &value) in bytes.as_chunks_mut().0.iter_mut().zip(plain.values) {
            *stored = bf16::from_f32(value).to_le_bytes();
        }
    });

    fn decode(block: &[u8], values: &mut [f32]) {
        values[0] = f32::from_le_bytes([0, 0, block[0], block[1]]);
    }
}

impl Dense for Layout {
    #[inline(always)]
    fn load<S: Simd>(tile: Tile<'_, S>, column: usize) -> S::Floats {
        bytemuck::cast(tile.simd.shift_left(tile.short(2 * column), 16))
    }
}
