//! IQ2_XXS: an f16 unit, then for each of 8 groups: four entries of 8 bits, four times 7 flips, and 4 bits of
//! steps.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use super::codebook::{IQ2_XXS, unpack_with_parity, with_parity};
use crate::simd::Simd;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 66;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = 2..66;
    const CODEBOOK: &[u32] = &IQ2_XXS.entries;

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, 0);
        for (run, values) in values.chunks_exact_mut(8).enumerate() {
            let group = &block[2 + run / 4 * 8..];
            let entry = usize::from(group[run % 4]);
            let flips = with_parity(read_bits(group, 32 + run % 4 * 7, 7));
            let steps = read_bits(group, 60, 4);
            IQ2_XXS.decode(entry, flips, unit, steps, values);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = IQ2_XXS.largest();

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let start = 2 + 8 * group;
        let entries = tile.fields::<4>(start, 0, 8, 8);
        let flips = unpack_with_parity(tile, tile.fields(start, 32, 7, 7));
        IQ2_XXS.unpack(tile, entries, flips, tile.half(0), [tile.field(start, 60, 4); 2])
    }
}
