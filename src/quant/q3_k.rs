//! Q3_K: 256 third bits, 256 low pairs of bits, a 6-bit scale for each 16 values, then an f16 unit.
//! Quants are centered on 4, and scales on 32.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_half};
use super::encode::{
    self, Encode, Encoder, Packed, Source,
    symmetric::{self, Integers},
};
use super::q2_k::{put_pairs, read_pair, unpack_pairs};
use crate::simd::Simd;

const PAIRS: usize = 32;
const LOW_STEPS: usize = 96;
const HIGH_STEPS: usize = 104;
const UNIT: usize = 108;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 110;
    const SHORT_FIELD: Range<usize> = UNIT..110;
    const QUADS: Range<usize> = 0..LOW_STEPS;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let unit = read_half(block, UNIT);
        for (part, values) in values.chunks_exact_mut(16).enumerate() {
            let low = (block[LOW_STEPS + part % 8] >> (part / 8 * 4)) & 15;
            let high = (block[HIGH_STEPS + part % 4] >> (part / 4 * 2)) & 3;
            let scale = unit * (f32::from(low | high << 4) - 32.0);
            for (index, value) in (16 * part..).zip(values) {
                let third = (block[index % 32] >> (index / 32)) & 1;
                *value = scale * (f32::from(read_pair(&block[PAIRS..], index) | third << 2) - 4.0);
            }
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let fitted = symmetric::fit_stepped::<Integers<4>, S, 16>(source, 32.0, -11..=4);
        block.put_half(UNIT, fitted.unit);
        for (part, &steps) in fitted.steps.iter().enumerate() {
            block.put(LOW_STEPS + part % 8, part / 8 * 4, 4, steps + 32.0);
            block.put_high(HIGH_STEPS + part % 4, part / 4 * 2, 2, steps + 32.0, 4);
        }
        put_pairs(block, PAIRS, &fitted.codes);
        for (group, codes) in fitted.codes.chunks_exact(32).enumerate() {
            block.put_plane(0, group, 1, codes, 2);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 7;
    const HALVES: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let quants = tile.join(unpack_pairs(tile, PAIRS, group), tile.bit_plane(0, group, 1), 2);
        let low = tile.fields::<2>(LOW_STEPS, group % 4 * 16 + group / 4 * 4, 8, 4);
        let high = tile.fields(HIGH_STEPS, group % 2 * 16 + group / 2 * 2, 8, 2);
        let mut scales = [tile.half(UNIT); 2];
        for (scale, steps) in scales.iter_mut().zip(tile.join(low, high, 4)) {
            *scale = simd.mul(*scale, simd.sub(simd.to_floats(steps), simd.splat(32.0)));
        }
        Group::centered(simd, quants, scales, 4)
    }
}
