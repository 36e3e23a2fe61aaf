//! MXFP4: a power-of-two scale (E8M0), then 32 four-bit floats (E2M1).

use std::ops::Range;

use super::block::{Block, Encoder, Group, Quantized, Tile, raised, read_nibble, write_nibble};
use super::fit::extreme;
use crate::simd::Simd;

/// Twice each E2M1 value, which makes them integers.
const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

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
    const ENCODE: Option<Encoder> = Some(encode);

    fn decode(block: &[u8], values: &mut [f32]) {
        let scale = half_scale(block[0]);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * f32::from(DOUBLED[usize::from(read_nibble(&block[1..], index))]);
        }
    }
}

fn encode(values: &[f32], block: &mut [u8]) {
    block[0] = ((extreme(values).abs().to_bits() >> 23) as u8).saturating_sub(2);
    let scale = half_scale(block[0]);
    for (index, value) in values.iter().enumerate() {
        let passed = |pair: &&[i8]| 2.0 * value.abs() > scale * f32::from(pair[0] + pair[1]);
        let magnitude = DOUBLED[..8].windows(2).filter(passed).count() as u8;
        write_nibble(&mut block[1..], index, magnitude | if *value < 0.0 && magnitude > 0 { 8 } else { 0 });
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
