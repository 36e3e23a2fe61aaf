//! IQ4_XS: an f16 unit, a 6-bit scale centered on 32 for each of 8 groups, then their nibbles as in IQ4_NL.

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, read_bits, read_half};
use super::encode::{self, Encode, Encoder, Packed, Source, symmetric};
use super::iq4_nl::{self, Uneven, decode_levels, unpack_levels};
use crate::simd::Simd;

const HIGH_STEPS: usize = 2;
const LOW_STEPS: usize = 4;
const NIBBLES: usize = 8;

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 256;
    const BYTES: usize = 136;
    const SHORT_FIELD: Range<usize> = 0..LOW_STEPS;
    const QUADS: Range<usize> = NIBBLES..136;
    const CODEBOOK: &[u32] = iq4_nl::Layout::CODEBOOK;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        for (group, values) in values.chunks_exact_mut(32).enumerate() {
            let low = read_bits(&block[LOW_STEPS..], 4 * group, 4);
            let high = read_bits(&block[HIGH_STEPS..], 2 * group, 2);
            let scale = read_half(block, 0) * ((low | high << 4) as f32 - 32.0);
            decode_levels(&block[NIBBLES + 16 * group..], scale, values);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let fitted = symmetric::fit_stepped::<Uneven, S, 8>(source, 32.0, -5..=4);
        block.put_half(0, fitted.unit);
        for (group, codes) in fitted.codes.chunks_exact(32).enumerate() {
            block.put(LOW_STEPS, 4 * group, 4, fitted.steps[group] + 32.0);
            block.put_high(HIGH_STEPS, 2 * group, 2, fitted.steps[group] + 32.0, 4);
            block.put_nibbles(NIBBLES + 16 * group, codes);
        }
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = iq4_nl::Layout::LARGEST;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S> {
        let simd = tile.simd;
        let high = simd.bits(tile.short(HIGH_STEPS), 2 * group, 3);
        let steps = simd.or(tile.field(LOW_STEPS, 4 * group, 4), simd.shift_left(high, 4));
        let scale = simd.mul(tile.half(0), simd.sub(simd.to_floats(steps), simd.splat(32.0)));
        unpack_levels(tile, NIBBLES + 16 * group, scale)
    }
}
