//! Q2_K: a 4-bit scale and minimum for each 16 values, 256 pairs of bits, then their two f16 units.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use super::encode::{self, Encode, Encoder, Lanes, Packed, Source, affine};
use crate::simd::Simd;

const QUANTS: usize = 16;
const UNITS: usize = 80;

/// Value `index` of the 256 pairs of bits in `bytes`. Four groups in a row share 32 bytes.
pub(super) fn read_pair(bytes: &[u8], index: usize) -> u8 {
    (bytes[index / 128 * 32 + index % 32] >> (index / 32 % 4 * 2)) & 3
}

/// A group of the pairs of bits at `offset`.
#[inline(always)]
pub(super) fn unpack_pairs<S: Simd>(tile: Tile<'_, S>, offset: usize, group: usize) -> [S::Words; 8] {
    tile.bit_plane(offset + group / 4 * 32, group % 4 * 2, 2)
}

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 84;
    const SHORT_FIELD: Range<usize> = UNITS..84;
    const QUADS: Range<usize> = 0..UNITS;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale_unit = read_half(block, UNITS);
        let minimum_unit = read_half(block, UNITS + 2);
        for (index, value) in values.iter_mut().enumerate() {
            let steps = block[index / 16];
            let scale = scale_unit * f32::from(steps & 15);
            let minimum = minimum_unit * f32::from(steps >> 4);
            *value = scale * f32::from(read_pair(&block[QUANTS..], index)) - minimum;
        }
    }
}

/// The low pairs of bits of a block's codes.
#[inline(always)]
pub(super) fn put_pairs<S: Simd>(block: &mut Packed<S>, offset: usize, codes: &[Lanes<S>; 256]) {
    for (group, codes) in codes.chunks_exact(32).enumerate() {
        block.put_plane(offset + group / 4 * 32, group % 4 * 2, 2, codes, 0);
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let fitted = affine::fit_stepped::<S, 16>(source, 3.0, 15.0);
        for which in 0..2 {
            block.put_half(UNITS + 2 * which, fitted.units[which]);
            for (part, steps) in fitted.steps.iter().enumerate() {
                block.put(part, 4 * which, 4, steps[which]);
            }
        }
        put_pairs(block, QUANTS, &fitted.codes);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 3;
    const HALVES: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let steps: [_; 4] = tile.fields(0, 16 * group, 4, 4);
        let mut scales = [tile.half(UNITS); 2];
        let mut offsets = [simd.sub(simd.splat(0.0), tile.half(UNITS + 2)); 2];
        for half in 0..2 {
            scales[half] = simd.mul(scales[half], simd.to_floats(steps[2 * half]));
            offsets[half] = simd.mul(offsets[half], simd.to_floats(steps[2 * half + 1]));
        }
        Group { quants: unpack_pairs(tile, QUANTS, group), scales, zero: None, offsets }
    }
}
