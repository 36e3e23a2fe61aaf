//! AVX2 and AVX-512, with VNNI for each and BF16 for the second.
//!
//! Safety: but for the gather, the intrinsics here touch no memory, so their one requirement is that the
//! processor has them. A value of any type here comes only from its `detect`, which checks that.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

use super::extensions::Absent;
use super::short_dots::Avx2Dots;
use super::{Dots, Extension, PairDots, Simd};

macro_rules! intrinsics {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $call:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` exists, so the processor has these instructions.
            unsafe { $call }
        }
    )+};
}

macro_rules! instruction_set {
    (
        $set:ident, $name:literal, [$($feature:tt),+], $floats:ty, $words:ty, $lanes:literal,
        panel: $panel:literal,
        extensions: $vnni:ident by $add_dots:ident, $bf16:ident, $short_dots:ident,
        dot: $multiply_bytes:ident $add_shorts:ident $multiply_shorts:ident $add_words:ident,
        gather($entries:ident, $indices:ident) = $gather:expr,
        $($methods:tt)+
    ) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $set(());

        impl $set {
            pub fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }

            /// `factor` times the dot product of the bits `(quants >> shift) & mask`, summed in 16 bits.
            #[inline(always)]
            fn short_dot(self, quants: &[$words], shift: usize, mask: u32, activations: &[u32], factor: u32) -> $words {
                let mut sums = self.splat_word(0);
                // SAFETY: `self` exists, so the processor has these instructions.
                unsafe {
                    for index in 0..quants.len() {
                        let quants = self.bits(quants[index], shift, mask);
                        sums = $add_shorts(sums, $multiply_bytes(quants, self.splat_word(activations[index])));
                    }
                    $multiply_shorts(sums, self.splat_word(factor * 0x1_0001))
                }
            }

            intrinsics! { add_words(a: $words, b: $words) -> $words = $add_words(a, b); }
        }

        impl Simd for $set {
            const NAME: &'static str = $name;
            const LANES: usize = $lanes;
            const PANEL_TOKENS: usize = $panel;
            type Floats = $floats;
            type Words = $words;
            type Dots = $vnni;
            type Bf16 = $bf16;
            type ShortDots = $short_dots;

            #[inline(always)]
            fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $feature)])+
                fn with_features<R>(kernel: impl FnOnce() -> R) -> R {
                    kernel()
                }
                // SAFETY: `self` exists, so the processor has these features.
                unsafe { with_features(kernel) }
            }

            #[inline(always)]
            fn prefetch(self, start: *const u8, length: usize) {
                for line in 0..length.div_ceil(64) {
                    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
                    unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(64 * line).cast()) }
                }
            }

            #[inline(always)]
            fn gather(self, table: &[u32], indices: $words) -> $words {
                assert!(table.len().is_power_of_two() && table.len() <= 1 << 31);
                let $entries = table.as_ptr().cast();
                let $indices = self.and(indices, self.splat_word(table.len() as u32 - 1));
                // SAFETY: `self` exists, and the mask keeps every index within `table`.
                unsafe { $gather }
            }

            #[inline(always)]
            fn dot(self, quants: &[$words], largest: u8, activations: &[u32]) -> $words {
                // How many pairs of products fit in 16 bits.
                let run = i16::MAX as usize / (2 * 127 * usize::from(largest));
                if run == 0 {
                    let low = self.short_dot(quants, 0, 0x0f0f_0f0f, activations, 1);
                    return self.add_words(low, self.short_dot(quants, 4, 0x0f0f_0f0f, activations, 16));
                }
                let run = run.min(quants.len());
                let mut sums = self.splat_word(0);
                for part in 0..quants.len().div_ceil(run) {
                    let words = part * run..quants.len().min((part + 1) * run);
                    sums = self.add_words(sums, self.short_dot(&quants[words.clone()], 0, !0, &activations[words], 1));
                }
                sums
            }

            intrinsics! { $($methods)+ }
        }

        impl Dots<$words> for $vnni {
            #[inline(always)]
            fn arrange(self, mut quants: [$words; 8], raise: u8) -> [$words; 8] {
                for word in &mut quants {
                    *word = self.0.add_words(*word, self.0.splat_word(u32::from(raise) * 0x0101_0101));
                }
                quants
            }

            #[inline(always)]
            fn dots<const TOKENS: usize>(
                self,
                starts: [i32; TOKENS],
                quants: [&[$words]; 2],
                activations: [&[u32]; TOKENS],
            ) -> [[$words; 2]; TOKENS] {
                let mut sums = [[self.0.splat_word(0); 2]; TOKENS];
                for token in 0..TOKENS {
                    sums[token] = [self.0.splat_word(starts[token] as u32); 2];
                }
                for word in 0..quants[0].len() {
                    for token in 0..TOKENS {
                        let activation = self.0.splat_word(activations[token][word]);
                        for tile in 0..2 {
                            let sum = &mut sums[token][tile];
                            // SAFETY: `self` exists, so the processor has this instruction.
                            *sum = unsafe { $add_dots(*sum, quants[tile][word], activation) };
                        }
                    }
                }
                sums
            }
        }
    };
}

instruction_set! {
    Avx2, "AVX2", ["avx2", "fma", "f16c"], __m256, __m256i, 8,
    panel: 6,
    extensions: AvxVnni by _mm256_dpbusd_avx_epi32, Absent, Avx2Dots,
    dot: _mm256_maddubs_epi16 _mm256_add_epi16 _mm256_madd_epi16 _mm256_add_epi32,
    gather(entries, indices) = _mm256_i32gather_epi32::<4>(entries, indices),
    splat(value: f32) -> __m256 = _mm256_set1_ps(value);
    add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
    sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
    mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
    div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
    mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
    max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
    min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
    select_less(a: __m256, b: __m256, then: __m256, otherwise: __m256) -> __m256 =
        _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b));
    splat_word(value: u32) -> __m256i = _mm256_set1_epi32(value as i32);
    and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
    or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
    xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
    mul_words(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi32(a, b);
    shift_left(a: __m256i, bits: usize) -> __m256i = _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32));
    shift_right(a: __m256i, bits: usize) -> __m256i = _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32));
    to_floats(a: __m256i) -> __m256 = _mm256_cvtepi32_ps(a);
    look_up(table: [u8; 16], indices: __m256i) -> __m256i = _mm256_shuffle_epi8(cast([table; 2]), indices);
    load_u8(bytes: &[u8]) -> __m256i = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(pod_read_unaligned(&bytes[..8])));
    load_i8(bytes: &[u8]) -> __m256i = _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(pod_read_unaligned(&bytes[..8])));
    load_u16(bytes: &[u8]) -> __m256i = _mm256_cvtepu16_epi32(pod_read_unaligned(&bytes[..16]));
    load_f16(bytes: &[u8]) -> __m256 = _mm256_cvtph_ps(pod_read_unaligned(&bytes[..16]));
}

instruction_set! {
    Avx512, "AVX-512", ["avx512f", "avx512bw", "avx512vl", "avx512dq"], __m512, __m512i, 16,
    panel: 12,
    extensions: Avx512Vnni by _mm512_dpbusd_epi32, Avx512Bf16, Absent,
    dot: _mm512_maddubs_epi16 _mm512_add_epi16 _mm512_madd_epi16 _mm512_add_epi32,
    gather(entries, indices) = _mm512_i32gather_epi32::<4>(indices, entries),
    splat(value: f32) -> __m512 = _mm512_set1_ps(value);
    add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
    sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
    mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
    div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
    mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
    max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
    min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
    select_less(a: __m512, b: __m512, then: __m512, otherwise: __m512) -> __m512 =
        _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), otherwise, then);
    splat_word(value: u32) -> __m512i = _mm512_set1_epi32(value as i32);
    and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
    or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
    xor(a: __m512i, b: __m512i) -> __m512i = _mm512_xor_si512(a, b);
    mul_words(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi32(a, b);
    shift_left(a: __m512i, bits: usize) -> __m512i = _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32));
    shift_right(a: __m512i, bits: usize) -> __m512i = _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32));
    to_floats(a: __m512i) -> __m512 = _mm512_cvtepi32_ps(a);
    look_up(table: [u8; 16], indices: __m512i) -> __m512i = _mm512_shuffle_epi8(cast([table; 4]), indices);
    load_u8(bytes: &[u8]) -> __m512i = _mm512_cvtepu8_epi32(pod_read_unaligned(&bytes[..16]));
    load_i8(bytes: &[u8]) -> __m512i = _mm512_cvtepi8_epi32(pod_read_unaligned(&bytes[..16]));
    load_u16(bytes: &[u8]) -> __m512i = _mm512_cvtepu16_epi32(pod_read_unaligned(&bytes[..32]));
    load_f16(bytes: &[u8]) -> __m512 = _mm512_cvtph_ps(pod_read_unaligned(&bytes[..32]));
}

/// The features are those of the set, and its own.
macro_rules! extension {
    ($extension:ident of $set:ident, $name:literal, [$($feature:tt),+]) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $extension($set);

        impl Extension for $extension {
            const NAME: &'static str = $name;

            fn detect() -> Option<Self> {
                $set::detect().filter(|_| $(is_x86_feature_detected!($feature))&&+).map(Self)
            }

            #[inline(always)]
            fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $feature)])+
                fn with_features<R>(kernel: impl FnOnce() -> R) -> R {
                    kernel()
                }
                // SAFETY: `self` exists, so the processor has these features.
                unsafe { with_features(kernel) }
            }
        }
    };
}

extension!(AvxVnni of Avx2, "AVX-VNNI", ["avx2", "fma", "f16c", "avxvnni"]);
extension!(Avx512Vnni of Avx512, "AVX-512 VNNI", ["avx512f", "avx512bw", "avx512vl", "avx512dq", "avx512vnni"]);
extension!(Avx512Bf16 of Avx512, "AVX-512 BF16", ["avx512f", "avx512bw", "avx512vl", "avx512dq", "avx512bf16"]);

impl PairDots<__m512, __m512i> for Avx512Bf16 {
    intrinsics! {
        add_pairs(a: __m512i, b: __m512i, sums: __m512) -> __m512 = _mm512_dpbf16_ps(
            sums,
            std::mem::transmute::<__m512i, __m512bh>(a),
            std::mem::transmute::<__m512i, __m512bh>(b),
        );
    }
}
