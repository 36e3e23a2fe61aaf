//! MXFP4: a power-of-two scale (E8M0), then 32 four-bit floats (E2M1).

use std::ops::Range;

use super::block::{Block, Group, Quantized, Tile, raised, read_nibble};
use super::encode::{self, Encode, Encoder, Lanes, Packed, Source};
use crate::simd::Simd;

/// Twice each E2M1 value, which makes them integers.
pub(super) const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// `2^(exponent - 128)`: half the block's scale.
fn half_scale(exponent: u8) -> f32 {
    f32::from_bits(if exponent < 2 { 0x0020_0000 << exponent } else { u32::from(exponent - 1) << 23 })
}

pub(super) struct Layout;

impl Block for Layout {
    const VALUES: usize = 32;
    const BYTES: usize = 17;
    const SHORT_FIELD: Range<usize> = 0..1;
    const QUADS: Range<usize> = 1..17;
    const ENCODE: Option<Encoder> = Some(encode::rows::<Self>);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = half_scale(block[0]);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * f32::from(DOUBLED[usize::from(read_nibble(&block[1..], index))]);
        }
    }
}

impl Encode for Layout {
    #[inline(always)]
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>) {
        let extreme = Lanes::extreme(source.values).abs();
        let exponent = extreme.map(|size| ((size.to_bits() >> 23) as u8).saturating_sub(2).into());
        block.put(0, 0, 8, exponent);
        let scale = exponent.map(|exponent| half_scale(exponent as u8));
        let zero = extreme.splat(0.0);
        let mut codes = [zero; 32];
        for (code, &value) in codes.iter_mut().zip(source.values) {
            for pair in DOUBLED[..8].windows(2) {
                *code = *code + (scale * (f32::from(pair[0] + pair[1]) / 2.0)).is_less(value.abs());
            }
            *code = *code + value.is_less(zero) * zero.is_less(*code) * 8.0;
        }
        block.put_nibbles(1, &codes);
    }
}

impl Quantized for Layout {
    const LARGEST: u8 = 24;

    #[inline(always)]
    fn unpack<S: Simd>(tile: Tile<'_, S>, _group: usize) -> Group<S> {
        let simd = tile.simd;
        let quants = tile.look_up(const { raised(DOUBLED, 12) }, tile.nibbles(1));
        // Exponent 0 gives 0 here, for weights under 4e-38.
        let scale = simd.mul(bytemuck::cast(simd.shift_left(tile.byte(0), 23)), simd.splat(0.5));
        Group::centered(simd, quants, [scale; 2], 12)
    }
}
