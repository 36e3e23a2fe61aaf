//! IQ1_M: the low bytes of 32 entries, a nibble for each with its top three bits and one flip, then four
//! shorts. Each short has 3 bits of steps for four times 16 values, and above them a nibble of the f16 unit.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_bits};
use super::codebook::IQ1;
use crate::simd::Simd;

const HIGH: usize = 32;
const SHORTS: usize = 48;

fn read_unit(block: &[u8]) -> f32 {
    let nibbles = (0..4).map(|short| read_bits(&block[SHORTS..], 16 * short + 12, 4) << (4 * short));
    half::f16::from_bits(nibbles.sum::<usize>() as u16).to_f32()
}

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 56;
    const QUADS: Range<usize> = 0..SHORTS;
    const CODEBOOK: &[u32] = &IQ1.entries;

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_unit(block);
        for (run, values) in values.chunks_exact_mut(8).enumerate() {
            let entry = usize::from(block[run]) | read_bits(&block[HIGH..], 4 * run, 3) << 8;
            let flips = 255 * read_bits(&block[HIGH..], 4 * run + 3, 1);
            let steps = read_bits(&block[SHORTS..], run / 8 * 16 + run % 8 / 2 * 3, 3);
            IQ1.decode(entry, flips, unit, steps, values);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = IQ1.largest();
    const HALVES: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let entries = tile.join::<4>(tile.fields(4 * group, 0, 8, 8), tile.fields(HIGH, 16 * group, 4, 3), 8);
        let flips = tile.concatenate(tile.fields(HIGH, 16 * group + 3, 4, 1), 8);
        let unit = simd.halves_to_floats(tile.concatenate(tile.fields(SHORTS, 12, 16, 4), 4));
        let steps = tile.fields(SHORTS, group / 2 * 16 + group % 2 * 6, 3, 3);
        IQ1.unpack(tile, entries, simd.mul_words(flips, simd.splat_word(255)), unit, steps)
    }
}
