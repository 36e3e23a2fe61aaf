//! WebAssembly's 128-bit vectors. A vector is two of them, so that each activation serves eight rows.

use std::arch::wasm32::*;

use bytemuck::{cast, pod_read_unaligned};

use super::Simd;
use super::extensions::Absent;

type Pair = [v128; 2];

#[derive(Clone, Copy)]
pub(crate) struct Simd128;

/// Methods that do the same to both halves of their vectors.
macro_rules! by_half {
    ($($name:ident($($vector:ident),* $(; $other:ident: $kind:ty)?) = $call:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($vector: Pair,)* $($other: $kind)?) -> Pair {
            [{ $(let $vector = $vector[0];)* $call }, { $(let $vector = $vector[1];)* $call }]
        }
    )+};
}

#[inline(always)]
fn eight_bytes(bytes: &[u8]) -> v128 {
    u64x2_splat(pod_read_unaligned(&bytes[..8]))
}

/// The f16 in the low half of each word. No step makes a subnormal f32, which x86 is slow with.
#[inline(always)]
fn widen(halves: v128) -> v128 {
    const REBIAS: u32 = (127 - 15) << 23;
    const SMALLEST_NORMAL: u32 = REBIAS + (1 << 23);
    let magnitude = u32x4_shl(v128_and(halves, u32x4_splat(0x7fff)), 13);
    let is_special = i32x4_gt(magnitude, u32x4_splat((31 << 23) - 1));
    let normal =
        v128_or(u32x4_add(magnitude, u32x4_splat(REBIAS)), v128_and(is_special, u32x4_splat(0xff << 23)));
    let subnormal =
        f32x4_sub(u32x4_add(magnitude, u32x4_splat(SMALLEST_NORMAL)), u32x4_splat(SMALLEST_NORMAL));
    let value = v128_bitselect(subnormal, normal, i32x4_lt(magnitude, u32x4_splat(1 << 23)));
    v128_or(value, u32x4_shl(v128_and(halves, u32x4_splat(0x8000)), 16))
}

impl Simd for Simd128 {
    const NAME: &'static str = "simd128";
    const LANES: usize = 8;
    type Floats = Pair;
    type Words = Pair;
    type Dots = Absent;
    type Bf16 = Absent;
    type ShortDots = Absent;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    by_half! {
        splat(; value: f32) = f32x4_splat(value);
        add(a, b) = f32x4_add(a, b);
        sub(a, b) = f32x4_sub(a, b);
        mul(a, b) = f32x4_mul(a, b);
        div(a, b) = f32x4_div(a, b);
        mul_add(a, b, c) = f32x4_add(f32x4_mul(a, b), c);
        // These give their first operand if either is NaN.
        max(a, b) = f32x4_pmax(b, a);
        min(a, b) = f32x4_pmin(b, a);
        splat_word(; value: u32) = u32x4_splat(value);
        and(a, b) = v128_and(a, b);
        or(a, b) = v128_or(a, b);
        xor(a, b) = v128_xor(a, b);
        mul_words(a, b) = u32x4_mul(a, b);
        shift_left(a; bits: usize) = u32x4_shl(a, bits as u32);
        shift_right(a; bits: usize) = u32x4_shr(a, bits as u32);
        to_floats(a) = f32x4_convert_i32x4(a);
        halves_to_floats(a) = widen(a);
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], [low, high]: Pair) -> Pair {
        [u8x16_swizzle(cast(table), low), u8x16_swizzle(cast(table), high)]
    }

    #[inline(always)]
    fn gather(self, table: &[u32], indices: Pair) -> Pair {
        cast(cast::<_, [u32; 8]>(indices).map(|index| table[index as usize & (table.len() - 1)]))
    }

    #[inline(always)]
    fn load_u8(self, bytes: &[u8]) -> Pair {
        let shorts = u16x8_extend_low_u8x16(eight_bytes(bytes));
        [u32x4_extend_low_u16x8(shorts), u32x4_extend_high_u16x8(shorts)]
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8]) -> Pair {
        let shorts = i16x8_extend_low_i8x16(eight_bytes(bytes));
        [i32x4_extend_low_i16x8(shorts), i32x4_extend_high_i16x8(shorts)]
    }

    #[inline(always)]
    fn load_u16(self, bytes: &[u8]) -> Pair {
        let shorts = pod_read_unaligned(&bytes[..16]);
        [u32x4_extend_low_u16x8(shorts), u32x4_extend_high_u16x8(shorts)]
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8]) -> Pair {
        self.halves_to_floats(self.load_u16(bytes))
    }

    #[inline(always)]
    fn dot(self, quants: &[Pair], _largest: u8, activations: &[u32]) -> Pair {
        // Only 16-bit products are summed in one instruction, so even and odd bytes go apart.
        let mut sums = self.splat_word(0);
        for (quants, &activations) in quants.as_chunks::<4>().0.iter().zip(activations.as_chunks::<4>().0) {
            let even = i16x8_shr(i16x8_shl(cast(activations), 8), 8);
            let odd = i16x8_shr(cast(activations), 8);
            macro_rules! add_words {
                ($($word:literal)+) => {$(
                    let even_pair = u32x4_shuffle::<$word, $word, $word, $word>(even, even);
                    let odd_pair = u32x4_shuffle::<$word, $word, $word, $word>(odd, odd);
                    for half in 0..2 {
                        let bytes = quants[$word][half];
                        let evens = i32x4_dot_i16x8(v128_and(bytes, u16x8_splat(0xff)), even_pair);
                        let odds = i32x4_dot_i16x8(u16x8_shr(bytes, 8), odd_pair);
                        sums[half] = i32x4_add(sums[half], i32x4_add(evens, odds));
                    }
                )+};
            }
            add_words!(0 1 2 3);
        }
        sums
    }
}
