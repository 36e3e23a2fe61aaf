//! F16: IEEE half precision.

use std::ops::Range;

use super::block::{Block, Dense, Encoder, Tile, read_half, write_half};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 1;
    const BYTES: usize = 2;
    const SHORT_FIELD: Range<usize> = 0..2;
    const ENCODE: Option<Encoder> = Some(|values, block| _ = write_half(block, 0, values[0]));

    fn decode(block: &[u8], values: &mut [f32]) {
        values[0] = read_half(block, 0);
    }
}

impl Dense for Layout {
    #[inline(always)]
    fn load<S: Simd>(tile: Tile<'_, S>) -> S::Floats {
        tile.half(0)
    }
}
