//! NEON with the dot-product extension. A vector is two registers, so that each activation serves eight rows.
//!
//! Safety: the instructions here touch no memory, so their one requirement is that the processor has them. A value
//! of `Neon` comes only from `detect`, which checks that.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::{cast, pod_read_unaligned};

use super::Simd;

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
