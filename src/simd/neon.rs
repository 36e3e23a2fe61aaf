//! NEON with the dot-product extension, and i8mm. A vector is two registers, so that each activation serves eight rows.
//!
//! Safety: the instructions here touch no memory, so their one requirement is that the processor has them. A value
//! of `Neon` or `I8mm` comes only from its `detect`, which checks that.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::{cast, pod_read_unaligned};

use super::extensions::Absent;
use super::{Dots, Extension, Simd};

type Floats = [float32x4_t; 2];
type Words = [uint32x4_t; 2];

#[derive(Clone, Copy)]
pub(crate) struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

/// Adds to each lane the dot product of its signed bytes with those of one lane of `activations`. Its intrinsic is
/// not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn add_dot<const LANE: usize>(
    mut sums: uint32x4_t,
    bytes: uint32x4_t,
    activations: uint32x4_t,
) -> uint32x4_t {
    // SAFETY: it reads and writes only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
            inout(vreg) sums, in(vreg) bytes, in(vreg) activations, const LANE,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}

/// Methods that do the same to both registers of their vectors.
macro_rules! by_half {
    ($($name:ident($($vector:ident: $type:ty),* $(; $other:ident: $kind:ty)?) -> $result:ty = $call:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($vector: $type,)* $($other: $kind)?) -> $result {
            // SAFETY: `self` exists, so the processor has these instructions.
            unsafe { [{ $(let $vector = $vector[0];)* $call }, { $(let $vector = $vector[1];)* $call }] }
        }
    )+};
}

impl Simd for Neon {
    const NAME: &'static str = "NEON";
    const LANES: usize = 8;
    type Floats = Floats;
    type Words = Words;
    type Dots = I8mm;
    type Bf16 = Absent;
    type ShortDots = Absent;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn with_features<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists, so the processor has this feature.
        unsafe { with_features(kernel) }
    }

    by_half! {
        splat(; value: f32) -> Floats = vdupq_n_f32(value);
        add(a: Floats, b: Floats) -> Floats = vaddq_f32(a, b);
        sub(a: Floats, b: Floats) -> Floats = vsubq_f32(a, b);
        mul(a: Floats, b: Floats) -> Floats = vmulq_f32(a, b);
        div(a: Floats, b: Floats) -> Floats = vdivq_f32(a, b);
        mul_add(a: Floats, b: Floats, c: Floats) -> Floats = vfmaq_f32(c, a, b);
        // NEON's own maximum and minimum treat NaN otherwise.
        max(a: Floats, b: Floats) -> Floats = vbslq_f32(vcgtq_f32(a, b), a, b);
        min(a: Floats, b: Floats) -> Floats = vbslq_f32(vcltq_f32(a, b), a, b);
        splat_word(; value: u32) -> Words = vdupq_n_u32(value);
        and(a: Words, b: Words) -> Words = vandq_u32(a, b);
        or(a: Words, b: Words) -> Words = vorrq_u32(a, b);
        xor(a: Words, b: Words) -> Words = veorq_u32(a, b);
        mul_words(a: Words, b: Words) -> Words = vmulq_u32(a, b);
        shift_left(a: Words; bits: usize) -> Words = vshlq_u32(a, vdupq_n_s32(bits as i32));
        shift_right(a: Words; bits: usize) -> Words = vshlq_u32(a, vdupq_n_s32(-(bits as i32)));
        to_floats(a: Words) -> Floats = vcvtq_f32_s32(cast(a));
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], [low, high]: Words) -> Words {
        // SAFETY: `self` exists.
        unsafe { cast([vqtbl1q_u8(cast(table), cast(low)), vqtbl1q_u8(cast(table), cast(high))]) }
    }

    #[inline(always)]
    fn gather(self, table: &[u32], indices: Words) -> Words {
        cast(cast::<_, [u32; 8]>(indices).map(|index| table[index as usize & (table.len() - 1)]))
    }

    #[inline(always)]
    fn load_u8(self, bytes: &[u8]) -> Words {
        cast(pod_read_unaligned::<[u8; 8]>(&bytes[..8]).map(u32::from))
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8]) -> Words {
        cast(pod_read_unaligned::<[i8; 8]>(&bytes[..8]).map(i32::from))
    }

    #[inline(always)]
    fn load_u16(self, bytes: &[u8]) -> Words {
        cast(pod_read_unaligned::<[u16; 8]>(&bytes[..16]).map(u32::from))
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8]) -> Floats {
        let (halves, low, high): (uint16x8_t, _, _);
        halves = pod_read_unaligned(&bytes[..16]);
        // SAFETY: it reads and writes only these registers, and every 64-bit Arm processor has it.
        unsafe {
            asm!(
                "fcvtl {0:v}.4s, {2:v}.4h",
                "fcvtl2 {1:v}.4s, {2:v}.8h",
                out(vreg) low, lateout(vreg) high, in(vreg) halves,
                options(pure, nomem, nostack)
            );
        }
        [low, high]
    }

    #[inline(always)]
    fn dot(self, quants: &[Words], largest: u8, activations: &[u32]) -> Words {
        // Both operands are signed, so larger quants are lowered by 128, and that is made up for at the end.
        let lowering = if largest > 127 { 0x8080_8080 } else { 0 };
        let mut sums = self.splat_word(0);
        let mut total = 0;
        // SAFETY: `self` exists, so the processor has these instructions.
        unsafe {
            for (quants, &activations) in quants.as_chunks::<4>().0.iter().zip(activations.as_chunks::<4>().0)
            {
                for (half, sums) in sums.iter_mut().enumerate() {
                    let lowered = |word: usize| veorq_u32(quants[word][half], vdupq_n_u32(lowering));
                    *sums = add_dot::<0>(*sums, lowered(0), cast(activations));
                    *sums = add_dot::<1>(*sums, lowered(1), cast(activations));
                    *sums = add_dot::<2>(*sums, lowered(2), cast(activations));
                    *sums = add_dot::<3>(*sums, lowered(3), cast(activations));
                }
                total += i32::from(vaddlvq_s8(cast(activations)));
            }
            let lost = vdupq_n_u32(if largest > 127 { (128 * total) as u32 } else { 0 });
            [vaddq_u32(sums[0], lost), vaddq_u32(sums[1], lost)]
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct I8mm(());

/// Each operand is two runs of eight bytes. Adds the dot products of the first of `quants`, which are unsigned, with
/// both of `activations`, then those of the second. Its intrinsic is not stable.
#[inline]
#[target_feature(enable = "i8mm")]
fn add_products(mut sums: uint32x4_t, quants: uint32x4_t, activations: uint32x4_t) -> uint32x4_t {
    // SAFETY: it reads and writes only these registers.
    unsafe {
        asm!(
            "usmmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) quants, in(vreg) activations,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}

impl Extension for I8mm {
    const NAME: &'static str = "NEON i8mm";

    fn detect() -> Option<Self> {
        Neon::detect().filter(|_| std::arch::is_aarch64_feature_detected!("i8mm")).map(|_| Self(()))
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_features<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists, so the processor has these features.
        unsafe { with_features(kernel) }
    }
}

impl Dots<Words> for I8mm {
    /// Two words of a register's four rows become eight bytes of its first two rows, and of its last two.
    #[inline(always)]
    fn arrange(self, mut quants: [Words; 8], raise: u8) -> [Words; 8] {
        for word in quants.as_flattened_mut() {
            // SAFETY: `self` exists.
            *word = unsafe { vaddq_u32(*word, cast([raise; 16])) };
        }
        for [first, second] in quants.as_chunks_mut().0 {
            for (first, second) in first.iter_mut().zip(second) {
                // SAFETY: `self` exists.
                (*first, *second) = unsafe { (vzip1q_u32(*first, *second), vzip2q_u32(*first, *second)) };
            }
        }
        quants
    }

    #[inline(always)]
    fn dots<const TOKENS: usize>(
        self,
        starts: [i32; TOKENS],
        quants: [&[Words]; 2],
        activations: [&[u32]; TOKENS],
    ) -> [[Words; 2]; TOKENS] {
        let mut sums: [[Words; 2]; TOKENS] = bytemuck::Zeroable::zeroed();
        // SAFETY: `self` exists, so the processor has these instructions.
        unsafe {
            let tokens = starts.as_chunks::<2>().0.iter().zip(activations.as_chunks().0);
            for ([upper, lower], (&starts, [a, b])) in sums.as_chunks_mut().0.iter_mut().zip(tokens) {
                // Until the end, `upper` has both tokens' sums with two rows, and `lower` with the next two.
                *upper = cast([starts; 8]);
                *lower = *upper;
                for word in (0..quants[0].len()).step_by(2) {
                    let both = cast([a[word], a[word + 1], b[word], b[word + 1]]);
                    for tile in 0..2 {
                        for half in 0..2 {
                            upper[tile][half] =
                                add_products(upper[tile][half], quants[tile][word][half], both);
                            lower[tile][half] =
                                add_products(lower[tile][half], quants[tile][word + 1][half], both);
                        }
                    }
                }
                for (upper, lower) in upper.as_flattened_mut().iter_mut().zip(lower.as_flattened_mut()) {
                    (*upper, *lower) = (vuzp1q_u32(*upper, *lower), vuzp2q_u32(*upper, *lower));
                }
            }
        }
        sums
    }
}
