//! F32: IEEE single precision.

use super::block::{Block, Dense, Tile};
use super::encode::Encoder;
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 1;
    const BYTES: usize = 4;
    const ENCODE: Option<Encoder> =
        Some(|plain, bytes| bytes.copy_from_slice(bytemuck::cast_slice(plain.values)));

    fn decode(block: &[u8], values: &mut [f32]) {
        values[0] = bytemuck::pod_read_unaligned(block);
    }
}

impl Dense for Layout {
    #[inline(always)]
    fn load<S: Simd>(tile: Tile<'_, S>, column: usize) -> S::Floats {
        bytemuck::cast(tile.word(4 * column))
    }
}
