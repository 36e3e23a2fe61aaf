//! IQ2_S: an f16 unit, the low bytes of 32 entries, 256 flips, the entries' top two bits, then 4 bits of steps
//! for each 16 values.

use std::ops::Range;
use std::sync::LazyLock;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use super::codebook::IQ2_S;
use super::encode::{self, Encode, Encoder, Packed, Source, lattice::Lattice};
use crate::simd::Simd;

const LOW: usize = 2;
const FLIPS: usize = 34;
const HIGH: usize = 66;
const STEPS: usize = 74;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 82;
    const SHORT_FIELD: Range<usize> = 0..2;
    const QUADS: Range<usize> = LOW..82;
    const CODEBOOK: &[u32] = &IQ2_S.entries;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, 0);
        for (run, values) in values.chunks_exact_mut(8).enumerate() {
            let entry = usize::from(block[LOW + run]) | read_bits(&block[HIGH..], 2 * run, 2) << 8;
            let flips = usize::from(block[FLIPS + run]);
            let steps = read_bits(&block[STEPS..], run / 2 * 4, 4);
            IQ2_S.decode(entry, flips, unit, steps, values);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        static LATTICE: LazyLock<Lattice<8>> = LazyLock::new(|| Lattice::new(&IQ2_S));
        let fitted = LATTICE.fit::<S, 16>(source, false, -7..=1);
        block.put_half(0, fitted.unit);
        for (run, &entry) in fitted.entries[..32].iter().enumerate() {
            block.put(LOW + run, 0, 8, entry);
            block.put_high(HIGH, 2 * run, 2, entry, 8);
        }
        block.put_all(FLIPS, 1, &fitted.flips);
        block.put_all(STEPS, 4, &fitted.steps);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = IQ2_S.largest();
    const HALVES: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let entries =
            tile.join::<4>(tile.fields(LOW + 4 * group, 0, 8, 8), tile.fields(HIGH, 8 * group, 2, 2), 8);
        let steps = tile.fields(STEPS, 8 * group, 4, 4);
        IQ2_S.unpack(tile, entries, tile.word(FLIPS + 4 * group), tile.half(0), steps)
    }
}
