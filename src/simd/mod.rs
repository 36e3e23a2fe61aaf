//! The vector operations that CPU kernels are written over, once for every instruction set.
//!
//! A kernel is generic over [`Simd`] and runs inside [`Simd::vectorize`]. Everything that it calls must be
//! `#[inline(always)]`, or that part is compiled without the instruction set.

mod extensions;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(not(target_feature = "simd128"))]
mod portable;
#[cfg(target_arch = "x86_64")]
mod short_dots;
#[cfg(target_feature = "simd128")]
mod simd128;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::Pod;
pub(crate) use extensions::{Dots, Extension, PairDots, ShortDots};
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
#[cfg(not(target_feature = "simd128"))]
pub(crate) use portable::Portable;
#[cfg(target_feature = "simd128")]
pub(crate) use simd128::Simd128;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2, Avx512};

pub(crate) const MAX_LANES: usize = 16;
/// 1.5 * 2^23. Adding it rounds to an integer without a library call, and leaves that in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// An instruction set. Holding a value proves that this processor has it.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    const NAME: &'static str;
    const LANES: usize;
    /// The tokens whose sums with two vectors fit the registers together. 0 where keeping weights there serves as well.
    const PANEL_TOKENS: usize = 0;
    type Floats: Pod;
    /// `LANES` 32-bit integers.
    type Words: Pod;
    /// The extensions that some processors with this set have.
    type Dots: Dots<Self::Words>;
    type Bf16: PairDots<Self::Floats, Self::Words>;
    /// What takes the place of `Dots`, in a set whose registers are too few to keep unpacked weights in.
    type ShortDots: ShortDots<Self::Words>;

    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// Gives `b` if either is NaN.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Gives `b` if either is NaN.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;

    fn splat_word(self, value: u32) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn or(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn xor(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn mul_words(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, a: Self::Words, bits: usize) -> Self::Words;
    fn shift_right(self, a: Self::Words, bits: usize) -> Self::Words;
    /// Converts signed integers.
    fn to_floats(self, a: Self::Words) -> Self::Floats;
    /// Replaces each byte, which must be under 16, with that entry of `table`.
    fn look_up(self, table: [u8; 16], indices: Self::Words) -> Self::Words;
    /// Replaces each word with that entry of `table`, whose length is a power of two. Indices wrap around.
    fn gather(self, table: &[u32], indices: Self::Words) -> Self::Words;

    fn load_u8(self, bytes: &[u8]) -> Self::Words;
    fn load_i8(self, bytes: &[u8]) -> Self::Words;
    fn load_u16(self, bytes: &[u8]) -> Self::Words;
    fn load_f16(self, bytes: &[u8]) -> Self::Floats;

    /// In each lane, the dot product of the lane's unsigned bytes, which are at most `largest`, with the
    /// signed bytes of `activations`, which are at least -127. Both hold four or eight words.
    fn dot(self, quants: &[Self::Words], largest: u8, activations: &[u32]) -> Self::Words;

    /// Hints that `length` bytes will be read. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _start: *const u8, _length: usize) {}

    /// Hints that the stream which `bytes` belongs to will be read further.
    #[inline(always)]
    fn prefetch_after(self, bytes: &[u8]) {
        // The processor's own prefetcher stops at every 4 KiB boundary.
        self.prefetch(bytes.as_ptr().wrapping_add(4096), bytes.len());
    }

    /// The same for a loop that only waits for memory. Processors with narrow vectors keep fewer lines in flight.
    #[inline(always)]
    fn prefetch_soon_after(self, bytes: &[u8]) {
        self.prefetch(bytes.as_ptr().wrapping_add(256 * Self::LANES), bytes.len());
    }

    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::Floats {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..Self::LANES]))
    }

    #[inline(always)]
    fn load_words(self, bytes: &[u8]) -> Self::Words {
        bytemuck::pod_read_unaligned(&bytes[..4 * Self::LANES])
    }

    #[inline(always)]
    fn lanes(vector: &Self::Floats) -> &[f32] {
        bytemuck::cast_slice(std::slice::from_ref(vector))
    }

    #[inline(always)]
    fn store(self, vector: Self::Floats, values: &mut [f32]) {
        values[..Self::LANES].copy_from_slice(Self::lanes(&vector));
    }

    /// `(a >> shift) & mask`.
    #[inline(always)]
    fn bits(self, a: Self::Words, shift: usize, mask: u32) -> Self::Words {
        self.and(self.shift_right(a, shift), self.splat_word(mask))
    }

    /// `if a < b { then } else { otherwise }`, for finite `a` and `b`.
    #[inline(always)]
    fn select_less(
        self,
        a: Self::Floats,
        b: Self::Floats,
        then: Self::Floats,
        otherwise: Self::Floats,
    ) -> Self::Floats {
        use bytemuck::cast;
        // Adding zero turns -0 into 0.
        let is_less = self.shift_right(cast(self.add(self.sub(a, b), self.splat(0.0))), 31);
        cast(self.xor(cast(otherwise), self.mul_words(is_less, self.xor(cast(then), cast(otherwise)))))
    }

    /// Converts the f16 in the low half of each word.
    #[inline(always)]
    fn halves_to_floats(self, a: Self::Words) -> Self::Floats {
        let mut halves = [0u16; MAX_LANES];
        for (half, &word) in halves.iter_mut().zip(bytemuck::cast_slice::<_, u32>(&[a])) {
            *half = word as u16;
        }
        self.load_f16(bytemuck::cast_slice(&halves))
    }

    /// `e^x` to within 3e-7 of its value. Exactly 0 from -88 down, and finite for any large `x`.
    #[inline(always)]
    fn exp(self, x: Self::Floats) -> Self::Floats {
        // With f32's bias, so that the low bits become an exponent.
        const BIASED: f32 = ROUNDER + 127.0;
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let x = self.min(self.splat(88.0), self.max(self.splat(-88.0), x));
        let rounded = self.mul_add(x, self.splat(std::f32::consts::LOG2_E), self.splat(BIASED));
        let power = self.sub(rounded, self.splat(BIASED));
        let rest = self.mul_add(power, self.splat(-LN_2_HIGH), x);
        let rest = self.mul_add(power, self.splat(-LN_2_LOW), rest);
        let mut series = self.splat(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = self.mul_add(series, rest, self.splat(coefficient));
        }
        self.mul(series, bytemuck::cast(self.shift_left(bytemuck::cast(rounded), 23)))
    }
}
