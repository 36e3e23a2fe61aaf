//! F16: IEEE half precision.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::block::{Block, Dense, Tile, read_half};
use super::encode::Encoder;
use crate::simd::Simd;

/// Values that are converted together, through a buffer that is aligned as bytes need not be.
const RUN: usize = 1024;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 1;
    const BYTES: usize = 2;
    const SHORT_FIELD: Range<usize> = 0..2;
    const ENCODE: Option<Encoder> = Some(|plain, bytes| {
        let mut halves = [f16::ZERO; RUN];
        for (bytes, values) in bytes.chunks_mut(2 * RUN).zip(plain.values.chunks(RUN)) {
            let halves = &mut halves[..values.len()];
            halves.convert_from_f32_slice(values);
            bytes.copy_from_slice(bytemuck::cast_slice(halves));
        }
    });

    fn decode(block: &[u8], values: &mut [f32]) {
        values[0] = read_half(block, 0);
    }

    fn decode_all(bytes: &[u8], values: &mut [f32]) {
        let mut halves = [f16::ZERO; RUN];
        for (bytes, values) in bytes.chunks(2 * RUN).zip(values.chunks_mut(RUN)) {
            let halves = &mut halves[..values.len()];
            bytemuck::cast_slice_mut(halves).copy_from_slice(bytes);
            halves.convert_to_f32_slice(values);
        }
    }
}

impl Dense for Layout {
    #[inline(always)]
    fn load<S: Simd>(tile: Tile<'_, S>, column: usize) -> S::Floats {
        tile.half(2 * column)
    }
}
