//! IQ1_S: an f16 unit, the low bytes of 32 entries, then for each of 8 groups: its entries' top three bits,
//! 3 bits of steps, and one flip for all its values.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use super::codebook::IQ1;
use crate::simd::Simd;

const LOW: usize = 2;
const GROUPS: usize = 34;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 50;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = LOW..50;
    const CODEBOOK: &[u32] = &IQ1.entries;

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, 0);
        for (run, values) in values.chunks_exact_mut(8).enumerate() {
            let group = &block[GROUPS + run / 4 * 2..];
            let entry = usize::from(block[LOW + run]) | read_bits(group, run % 4 * 3, 3) << 8;
            let steps = read_bits(group, 12, 3);
            let flips = 255 * read_bits(group, 15, 1);
            IQ1.decode(entry, flips, unit, steps, values);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = IQ1.largest();

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let entries =
            tile.join::<4>(tile.fields(LOW + 4 * group, 0, 8, 8), tile.fields(GROUPS, 16 * group, 3, 3), 8);
        let flips = simd.mul_words(tile.field(GROUPS, 16 * group + 15, 1), simd.splat_word(!0));
        IQ1.unpack(tile, entries, flips, tile.half(0), [tile.field(GROUPS, 16 * group + 12, 3); 2])
    }
}
