//! IQ3_S: an f16 unit, the low bytes of 64 entries, their ninth bits, 256 flips, then 4 bits of steps for each
//! of 8 groups.

use std::ops::Range;
use std::sync::LazyLock;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use super::codebook::IQ3_S;
use super::encode::{self, Encode, Encoder, Packed, Source, lattice::Lattice};
use crate::simd::Simd;

const LOW: usize = 2;
const HIGH: usize = 66;
const FLIPS: usize = 74;
const STEPS: usize = 106;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 110;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = LOW..HIGH;
    const CODEBOOK: &[u32] = &IQ3_S.entries;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, 0);
        for (run, values) in values.chunks_exact_mut(4).enumerate() {
            let entry = usize::from(block[LOW + run]) | read_bits(&block[HIGH..], run, 1) << 8;
            let flips = read_bits(&block[FLIPS..], 4 * run, 4);
            let steps = read_bits(&block[STEPS..], run / 8 * 4, 4);
            IQ3_S.decode(entry, flips, unit, steps, values);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        static LATTICE: LazyLock<Lattice<4>> = LazyLock::new(|| Lattice::new(&IQ3_S));
        let fitted = LATTICE.fit::<S, 8>(source, false, -3..=3);
        block.put_half(0, fitted.unit);
        for (run, &entry) in fitted.entries.iter().enumerate() {
            block.put(LOW + run, 0, 8, entry);
            block.put_high(HIGH, run, 1, entry, 8);
        }
        block.put_all(FLIPS, 1, &fitted.flips);
        block.put_all(STEPS, 4, &fitted.steps);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = IQ3_S.largest();

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let entries =
            tile.join::<8>(tile.fields(LOW + 8 * group, 0, 8, 8), tile.fields(HIGH, 8 * group, 1, 1), 8);
        let steps = tile.field(STEPS, 4 * group, 4);
        IQ3_S.unpack(tile, entries, tile.word(FLIPS + 4 * group), tile.half(0), [steps; 2])
    }
}
