//! A float for each of several rows, with ordinary arithmetic.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::cast;
use half::f16;

use crate::simd::{ROUNDER, Simd};

#[derive(Clone, Copy)]
pub(in crate::quant) struct Lanes<S: Simd> {
    pub(super) simd: S,
    pub(super) vector: S::Floats,
}

macro_rules! operators {
    ($($operator:ident $method:ident),+) => {$(
        impl<S: Simd> $operator for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.with(self.simd.$method(self.vector, other.vector))
            }
        }

        impl<S: Simd> $operator<f32> for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.splat(other))
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<S: Simd> Neg for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.with_bits(self.simd.xor(self.bits(), self.simd.splat_word(1 << 31)))
    }
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn new(simd: S, value: f32) -> Self {
        Self { simd, vector: simd.splat(value) }
    }

    #[inline(always)]
    pub fn splat(self, value: f32) -> Self {
        Self::new(self.simd, value)
    }

    #[inline(always)]
    pub(super) fn with(self, vector: S::Floats) -> Self {
        Self { vector, ..self }
    }

    #[inline(always)]
    pub(super) fn with_bits(self, bits: S::Words) -> Self {
        self.with(cast(bits))
    }

    #[inline(always)]
    pub(super) fn bits(self) -> S::Words {
        cast(self.vector)
    }

    /// Words whose low 22 bits are the nearest integers, in two's complement.
    #[inline(always)]
    pub(super) fn integers(self) -> S::Words {
        (self + ROUNDER).bits()
    }

    #[inline(always)]
    pub fn each_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(std::slice::from_mut(&mut self.vector))
    }

    /// Lane by lane, so not for every value of a block.
    #[inline(always)]
    pub fn map(mut self, change: impl Fn(f32) -> f32) -> Self {
        self.each_mut().iter_mut().for_each(|value| *value = change(*value));
        self
    }

    /// The nearest finite f16.
    #[inline(always)]
    pub fn to_half(self) -> Self {
        self.clamp(-65504.0, 65504.0).map(|value| f16::from_f32(value).to_f32())
    }

    /// [`Self::to_half`] for a block's unit. Subnormal f16 are far apart, and rounding down to one would clip the
    /// block's largest values, so these round away from zero. What is far too small for any stays zero.
    #[inline(always)]
    pub fn to_half_above(self) -> Self {
        const SPACING: f32 = 1.0 / (1 << 24) as f32;
        self.map(|unit| unit + (0.49 * SPACING).copysign(unit)).to_half()
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.with_bits(self.simd.and(self.bits(), self.simd.splat_word(u32::MAX >> 1)))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        self.with(self.simd.min(self.vector, other.vector))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.with(self.simd.max(self.vector, other.vector))
    }

    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.max(self.splat(low)).min(self.splat(high))
    }

    #[inline(always)]
    pub fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        self.with(self.simd.select_less(self.vector, other.vector, then.vector, otherwise.vector))
    }

    /// 1 or 0.
    #[inline(always)]
    pub fn is_less(self, other: Self) -> Self {
        self.if_less(other, self.splat(1.0), self.splat(0.0))
    }

    /// The nearest integer within `low..=high`.
    #[inline(always)]
    pub fn nearest(self, low: f32, high: f32) -> Self {
        self.clamp(low, high) + ROUNDER - ROUNDER
    }

    /// The integer at or below, within `0..=high`.
    #[inline(always)]
    pub fn floor(self, high: f32) -> Self {
        let value = self.clamp(0.0, high);
        let nearest = value + ROUNDER - ROUNDER;
        nearest - value.is_less(nearest)
    }

    /// `1 / self`, or 0 for the scale of an empty block.
    #[inline(always)]
    pub fn reciprocal(self) -> Self {
        self.abs().if_less(self.splat(f32::MIN_POSITIVE), self.splat(0.0), self.splat(1.0) / self)
    }

    /// The entries of `table` that these integers, from 0 to 15, name.
    #[inline(always)]
    pub fn look_up(self, table: [u8; 16]) -> Self {
        let simd = self.simd;
        let entries = simd.look_up(table, simd.and(self.integers(), simd.splat_word(15)));
        self.with(simd.to_floats(simd.and(entries, simd.splat_word(255))))
    }

    /// The first value of greatest magnitude, with its sign.
    #[inline(always)]
    pub fn extreme(values: &[Self]) -> Self {
        let mut extreme = values[0].splat(0.0);
        for &value in values {
            extreme = extreme.abs().if_less(value.abs(), value, extreme);
        }
        extreme
    }

    /// The least value and the greatest.
    #[inline(always)]
    pub fn bounds(values: &[Self]) -> (Self, Self) {
        let mut low = values[0];
        let mut high = values[0];
        for &value in values {
            low = value.min(low);
            high = value.max(high);
        }
        (low, high)
    }
}
