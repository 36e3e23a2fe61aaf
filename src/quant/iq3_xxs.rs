//! IQ3_XXS: an f16 unit, 64 entries of 8 bits, then for each of 8 groups four times 7 flips and 4 bits of steps.

use std::ops::Range;
use std::sync::LazyLock;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use super::codebook::{IQ3_XXS, unpack_with_parity, with_parity};
use super::encode::{self, Encode, Encoder, Packed, Source, lattice::Lattice};
use crate::simd::Simd;

const ENTRIES: usize = 2;
const GROUPS: usize = 66;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 98;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = ENTRIES..98;
    const CODEBOOK: &[u32] = &IQ3_XXS.entries;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, 0);
        for (run, values) in values.chunks_exact_mut(4).enumerate() {
            let entry = usize::from(block[ENTRIES + run]);
            let group = &block[GROUPS + run / 8 * 4..];
            let flips = with_parity(read_bits(group, run % 8 / 2 * 7, 7)) >> (run % 2 * 4);
            let steps = read_bits(group, 28, 4);
            IQ3_XXS.decode(entry, flips, unit, steps, values);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        static LATTICE: LazyLock<Lattice<4>> = LazyLock::new(|| Lattice::new(&IQ3_XXS));
        let fitted = LATTICE.fit::<S, 8>(source, true, -4..=2);
        block.put_half(0, fitted.unit);
        block.put_all(ENTRIES, 8, &fitted.entries);
        for (group, flips) in fitted.flips.chunks_exact(32).enumerate() {
            for index in 0..28 {
                block.put(GROUPS + 4 * group, index, 1, flips[index / 7 * 8 + index % 7]);
            }
            block.put(GROUPS + 4 * group, 28, 4, fitted.steps[group]);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = IQ3_XXS.largest();

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let entries = tile.fields::<8>(ENTRIES + 8 * group, 0, 8, 8);
        let flips = unpack_with_parity(tile, tile.fields(GROUPS + 4 * group, 0, 7, 7));
        IQ3_XXS.unpack(tile, entries, flips, tile.half(0), [tile.field(GROUPS + 4 * group, 28, 4); 2])
    }
}
