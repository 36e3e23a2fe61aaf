//! [`ShortDots`] with AVX2.
//!
//! Safety: nothing here touches memory, so the one requirement is that the processor has AVX2. An [`Avx2`] proves that.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Avx2, Extension, ShortDots, Simd};

#[derive(Clone, Copy)]
pub(crate) struct Avx2Dots(Avx2);

impl Extension for Avx2Dots {
    const NAME: &'static str = Avx2::NAME;

    fn detect() -> Option<Self> {
        Avx2::detect().map(Self)
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.vectorize(kernel)
    }
}

/// A loop over up to eight words. The compiler would not unroll it, because of [`in_order`].
macro_rules! for_each_word {
    ($word:ident < $count:expr, $body:block) => {
        for_each_word!($word < $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($word:ident < $count:expr, $body:block, $($index:literal)+) => {$(
        let $word: usize = $index;
        if $word < $count $body
    )+};
}

/// Emits nothing, but has vectors computed in the order written. The compiler's own order needs more than 16 registers.
#[target_feature(enable = "avx2")]
#[inline]
fn in_order(mut vector: __m256i) -> __m256i {
    // SAFETY: it is only a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl ShortDots<__m256i> for Avx2Dots {
    #[inline(always)]
    fn center(self, mut quants: [__m256i; 8], zero: u8) -> [__m256i; 8] {
        for word in &mut quants {
            // SAFETY: `self` exists.
            *word = unsafe { _mm256_sub_epi8(*word, _mm256_set1_epi8(zero as i8)) };
        }
        quants
    }

    #[inline(always)]
    fn dots<const TOKENS: usize>(
        self,
        largest: u8,
        quants: [&[__m256i]; 2],
        activations: [&[u32]; TOKENS],
    ) -> [[__m256i; 2]; TOKENS] {
        let words = quants[0].len();
        // How many pairs of products fit in 16 bits.
        let run = i16::MAX as usize / (2 * 127 * usize::from(largest));
        let ones = self.0.splat_word(0x1_0001);
        let mut sums = [[self.0.splat_word(0); 2]; TOKENS];
        let mut shorts = sums;
        for_each_word!(word < words, {
            for token in 0..TOKENS {
                let activation = self.0.splat_word(activations[token][word]);
                for tile in 0..2 {
                    let (short, sum) = (&mut shorts[token][tile], &mut sums[token][tile]);
                    // SAFETY: `self` exists.
                    unsafe {
                        let pairs = _mm256_maddubs_epi16(quants[tile][word], activation);
                        *short = in_order(_mm256_add_epi16(*short, pairs));
                        if (word + 1).is_multiple_of(run) || word + 1 == words {
                            *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(*short, ones));
                            *short = _mm256_setzero_si256();
                        }
                    }
                }
            }
        });
        sums
    }

    /// The instruction wants one side unsigned, so each quant's sign moves to its activation.
    #[inline(always)]
    fn signed_dots<const TOKENS: usize>(
        self,
        quants: [&[__m256i]; 2],
        activations: [&[u32]; TOKENS],
    ) -> [[__m256i; 2]; TOKENS] {
        let ones = self.0.splat_word(0x1_0001);
        let mut sums = [[self.0.splat_word(0); 2]; TOKENS];
        for_each_word!(word < quants[0].len(), {
            let quants = [quants[0][word], quants[1][word]];
            for token in 0..TOKENS {
                let activation = self.0.splat_word(activations[token][word]);
                let mut both = [activation; 2];
                // The tiles take turns, as each step waits for the one before.
                // SAFETY: `self` exists.
                unsafe {
                    for tile in 0..2 {
                        both[tile] = in_order(_mm256_sign_epi8(activation, quants[tile]));
                    }
                    for tile in 0..2 {
                        both[tile] =
                            in_order(_mm256_maddubs_epi16(_mm256_abs_epi8(quants[tile]), both[tile]));
                    }
                    for pairs in &mut both {
                        *pairs = in_order(_mm256_madd_epi16(*pairs, ones));
                    }
                    for tile in 0..2 {
                        sums[token][tile] = in_order(_mm256_add_epi32(sums[token][tile], both[tile]));
                    }
                }
            }
        });
        sums
    }
}
