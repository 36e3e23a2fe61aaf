//! How devices round the factors of a product, so that checks can tell rounding from a fault.

use half::f16;

use crate::quant::{Format, GROUP};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Rounding {
    #[default]
    None,
    /// For quantized weights, each group of inputs becomes whole 127ths of its largest.
    Bytes,
    /// For all but F32 weights, both factors get the precision of f16. Inputs keep their range.
    /// Keys and values without a cache become f16.
    Halves,
}

impl Rounding {
    pub(super) fn inputs(self, inputs: &[f32], weights: Format) -> Vec<f32> {
        match self {
            Self::Bytes if !weights.is_dense() => inputs.chunks(GROUP).flat_map(to_bytes).collect(),
            Self::Halves if weights != Format::F32 => inputs.iter().copied().map(to_eleven_bits).collect(),
            _ => inputs.to_vec(),
        }
    }

    pub(super) fn keys_or_values(self, row: Vec<f32>) -> Vec<f32> {
        if self == Self::Halves {
            row.into_iter().map(|value| f16::from_f32(value).to_f32()).collect()
        } else {
            row
        }
    }

    pub(super) fn weights(self, weights: &mut [f32], format: Format) {
        if self == Self::Halves && format != Format::F32 {
            weights.iter_mut().for_each(|weight| *weight = f16::from_f32(*weight).to_f32());
        }
    }
}

fn to_bytes(group: &[f32]) -> impl Iterator<Item = f32> {
    let scale = group.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs() / 127.0));
    group.iter().map(move |value| (value * scale.recip()).round_ties_even() * scale)
}

fn to_eleven_bits(value: f32) -> f32 {
    let binade = f32::from_bits(value.to_bits() & 0x7f80_0000).max(f32::MIN_POSITIVE);
    f16::from_f32(value / binade).to_f32() * binade
}
