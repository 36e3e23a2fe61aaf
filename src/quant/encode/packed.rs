//! A block for each lane, as its fields are filled in.

use half::f16;

use super::Lanes;
use crate::simd::Simd;

/// Enough for the largest block.
const WORDS: usize = 64;

pub(in crate::quant) struct Packed<S: Simd> {
    simd: S,
    words: [S::Words; WORDS],
}

impl<S: Simd> Packed<S> {
    #[inline(always)]
    pub(super) fn new(simd: S) -> Self {
        Self { simd, words: [simd.splat_word(0); WORDS] }
    }

    #[inline(always)]
    pub(super) fn clear(&mut self, bytes: usize) {
        self.words[..bytes.div_ceil(4)].fill(self.simd.splat_word(0));
    }

    #[inline(always)]
    pub(super) fn store(&self, lane: usize, block: &mut [u8]) {
        let bytes =
            |word: usize| bytemuck::cast_slice::<_, u32>(&self.words)[word * S::LANES + lane].to_le_bytes();
        let (words, rest) = block.as_chunks_mut();
        for (index, word) in words.iter_mut().enumerate() {
            *word = bytes(index);
        }
        rest.copy_from_slice(&bytes(words.len())[..rest.len()]);
    }

    /// Stores the low `count` bits of integers, from bit `first` up of the bytes at `offset`.
    #[inline(always)]
    pub fn put(&mut self, offset: usize, first: usize, count: usize, integers: Lanes<S>) {
        self.put_high(offset, first, count, integers, 0);
    }

    /// [`Self::put`], of the bits above the `skipped` lowest.
    #[inline(always)]
    pub fn put_high(
        &mut self,
        offset: usize,
        first: usize,
        count: usize,
        integers: Lanes<S>,
        skipped: usize,
    ) {
        let simd = self.simd;
        let bit = 8 * offset + first;
        let field = simd.bits(integers.integers(), skipped, (1 << count) - 1);
        let word = bit / 32;
        let shift = bit % 32;
        self.words[word] = simd.or(self.words[word], simd.shift_left(field, shift));
        if shift + count > 32 {
            self.words[word + 1] = simd.or(self.words[word + 1], simd.shift_right(field, 32 - shift));
        }
    }

    /// Fields of `count` bits, one after the other.
    #[inline(always)]
    pub fn put_all(&mut self, offset: usize, count: usize, integers: &[Lanes<S>]) {
        for (index, &integer) in integers.iter().enumerate() {
            self.put(offset, count * index, count, integer);
        }
    }

    #[inline(always)]
    pub fn put_half(&mut self, offset: usize, values: Lanes<S>) {
        self.put(offset, 0, 16, values.map(|value| f16::from_f32(value).to_bits().into()));
    }

    /// The low nibbles of 32 integers, in the order of [`Tile::nibbles`](crate::quant::Tile::nibbles).
    #[inline(always)]
    pub fn put_nibbles(&mut self, offset: usize, integers: &[Lanes<S>]) {
        for (index, &integer) in integers.iter().enumerate() {
            self.put(offset + index % 16, index / 16 * 4, 4, integer);
        }
    }

    /// The inverse of [`Tile::bit_plane`](crate::quant::Tile::bit_plane), for the bits above the `skipped` lowest.
    #[inline(always)]
    pub fn put_plane(
        &mut self,
        offset: usize,
        shift: usize,
        count: usize,
        integers: &[Lanes<S>],
        skipped: usize,
    ) {
        for (index, &integer) in integers.iter().enumerate() {
            self.put_high(offset + index, shift, count, integer, skipped);
        }
    }
}
