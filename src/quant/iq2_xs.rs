//! IQ2_XS: an f16 unit, 32 times a 9-bit entry and its 7 flips, then 4 bits of steps for each 16 values.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use super::codebook::{IQ2_XS, unpack_with_parity, with_parity};
use crate::simd::Simd;

const RUNS: usize = 2;
const STEPS: usize = 66;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 74;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = RUNS..STEPS;
    const CODEBOOK: &[u32] = &IQ2_XS.entries;

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, 0);
        for (run, values) in values.chunks_exact_mut(8).enumerate() {
            let entry = read_bits(&block[RUNS..], 16 * run, 9);
            let flips = with_parity(read_bits(&block[RUNS..], 16 * run + 9, 7));
            let steps = read_bits(&block[STEPS..], run / 2 * 4, 4);
            IQ2_XS.decode(entry, flips, unit, steps, values);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = IQ2_XS.largest();
    const HALVES: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let entries = tile.fields::<4>(RUNS + 8 * group, 0, 16, 9);
        let flips = unpack_with_parity(tile, tile.fields(RUNS + 8 * group, 9, 16, 7));
        IQ2_XS.unpack(tile, entries, flips, tile.half(0), tile.fields(STEPS, 8 * group, 4, 4))
    }
}
