//! What a format supplies.

use std::ops::Range;

use half::f16;

use super::encode::Encoder;
use crate::simd::Simd;

/// Kernels work on groups of this many weights, whatever the size of a block.
pub(crate) const GROUP: usize = 32;

/// The layout of a block: a run of weights within one row.
pub(crate) trait Block: 'static {
    const VALUES: usize;
    const BYTES: usize;
    /// One byte, or a run of 2-byte fields such as f16 scales. The rest of the block is made of 4-byte words.
    const SHORT_FIELD: Range<usize> = 0..0;
    /// The bytes that a GPU loads 16 at a time. The others go to a plane of their own.
    const QUADS: Range<usize> = 0..Self::BYTES;
    /// Constants that the format's WGSL reads through `codebook_words`.
    const CODEBOOK: &[u32] = &[];
    /// `encode::rows`, for a format that implements `Encode`.
    const ENCODE: Option<Encoder> = None;

    fn decode(block: &[u8], values: &mut [f32]);

    fn decode_all(bytes: &[u8], values: &mut [f32]) {
        for (block, values) in bytes.chunks_exact(Self::BYTES).zip(values.chunks_exact_mut(Self::VALUES)) {
            Self::decode(block, values);
        }
    }
}

/// A format of floating-point numbers, which kernels multiply as such. A block is one value, or a multiple of
/// [`GROUP`] with their scale.
pub(crate) trait Dense: Block {
    /// A column of `tile`, which is one block or several of one value.
    fn load<S: Simd>(tile: Tile<'_, S>, column: usize) -> S::Floats;
}

/// A format of small integers and their scales.
pub(crate) trait Quantized: Block {
    /// No byte of [`Group::quants`] exceeds this.
    const LARGEST: u8;
    /// Whether the two halves of a group can differ in scale or offset.
    const HALVES: bool = false;

    fn unpack<S: Simd>(tile: Tile<'_, S>, group: usize) -> Group<S>;
}

/// 32 weights of each of a tile's rows, one row a lane.
pub(crate) struct Group<S: Simd> {
    /// Unsigned bytes, four a word.
    pub quants: [S::Words; 8],
    /// For the first and the last 16 weights.
    pub scales: [S::Floats; 2],
    /// `weight = scale * (quant - zero)` where there is one, and otherwise `scale * quant + offset`.
    pub zero: Option<u8>,
    pub offsets: [S::Floats; 2],
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    pub fn centered(simd: S, quants: [S::Words; 8], scales: [S::Floats; 2], zero: u8) -> Self {
        Self { quants, scales, zero: Some(zero), offsets: [simd.splat(0.0); 2] }
    }
}

/// One block from each of `S::LANES` rows, interleaved field by field.
///
/// A field is named by its offset in the stored block, and one load gives it for every row.
#[derive(Clone, Copy)]
pub(crate) struct Tile<'a, S> {
    pub simd: S,
    pub bytes: &'a [u8],
}

impl<S: Simd> Tile<'_, S> {
    #[inline(always)]
    pub fn word(self, offset: usize) -> S::Words {
        self.simd.load_words(&self.bytes[offset * S::LANES..])
    }

    #[inline(always)]
    pub fn short(self, offset: usize) -> S::Words {
        self.simd.load_u16(&self.bytes[offset * S::LANES..])
    }

    #[inline(always)]
    pub fn byte(self, offset: usize) -> S::Words {
        self.simd.load_u8(&self.bytes[offset * S::LANES..])
    }

    #[inline(always)]
    pub fn half(self, offset: usize) -> S::Floats {
        self.simd.load_f16(&self.bytes[offset * S::LANES..])
    }

    /// The `count` bits from bit `first` up of the words at `offset`. They must lie within one word.
    #[inline(always)]
    pub fn field(self, offset: usize, first: usize, count: usize) -> S::Words {
        self.simd.bits(self.word(offset + first / 32 * 4), first % 32, (1 << count) - 1)
    }

    /// [`Self::field`], and those that follow it every `stride` bits.
    #[inline(always)]
    pub fn fields<const N: usize>(
        self,
        offset: usize,
        first: usize,
        stride: usize,
        count: usize,
    ) -> [S::Words; N] {
        let mut fields = [self.simd.splat_word(0); N];
        for (index, field) in fields.iter_mut().enumerate() {
            // In two parts, so that the compiler sees which fields share a load.
            let word = self.word(offset + (first / 32 + index * stride / 32) * 4);
            *field = self.simd.bits(word, first % 32 + index * stride % 32, (1 << count) - 1);
        }
        fields
    }

    /// The `count` bits from bit `shift` up of each of the 32 bytes at `offset`.
    #[inline(always)]
    pub fn bit_plane(self, offset: usize, shift: usize, count: usize) -> [S::Words; 8] {
        let mut words = [self.simd.splat_word(0); 8];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.simd.bits(self.word(offset + 4 * index), shift, ((1 << count) - 1) * 0x0101_0101);
        }
        words
    }

    /// The low nibbles of the 16 bytes at `offset`, then their high nibbles.
    #[inline(always)]
    pub fn nibbles(self, offset: usize) -> [S::Words; 8] {
        let mut words = [self.simd.splat_word(0); 8];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.simd.bits(self.word(offset + index % 4 * 4), index / 4 * 4, 0x0f0f_0f0f);
        }
        words
    }

    /// `low | high << shift`.
    #[inline(always)]
    pub fn join<const N: usize>(
        self,
        mut low: [S::Words; N],
        high: [S::Words; N],
        shift: usize,
    ) -> [S::Words; N] {
        for (low, high) in low.iter_mut().zip(high) {
            *low = self.simd.or(*low, self.simd.shift_left(high, shift));
        }
        low
    }

    /// One word of `fields`, each `stride` bits above the one before.
    #[inline(always)]
    pub fn concatenate(self, fields: [S::Words; 4], stride: usize) -> S::Words {
        let mut word = self.simd.splat_word(0);
        for (index, field) in fields.into_iter().enumerate() {
            word = self.simd.or(word, self.simd.shift_left(field, index * stride));
        }
        word
    }

    /// Sets bit `to` of each of 32 bytes from its own bit of `bits`.
    #[inline(always)]
    pub fn join_bits(self, mut quants: [S::Words; 8], bits: S::Words, to: usize) -> [S::Words; 8] {
        let simd = self.simd;
        for (index, word) in quants.iter_mut().enumerate() {
            // The product moves each of four bits to a byte of its own.
            let spread = simd.mul_words(simd.bits(bits, 4 * index, 15), simd.splat_word(0x0020_4081 << to));
            *word = simd.or(*word, simd.and(spread, simd.splat_word(0x0101_0101 << to)));
        }
        quants
    }

    /// [`Simd::look_up`] for 32 bytes.
    #[inline(always)]
    pub fn look_up(self, table: [u8; 16], mut codes: [S::Words; 8]) -> [S::Words; 8] {
        for word in &mut codes {
            *word = self.simd.look_up(table, *word);
        }
        codes
    }
}

pub(super) fn read_half(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

/// The `count` bits from bit `first` up of `bytes`, read as one little-endian number.
pub(super) fn read_bits(bytes: &[u8], first: usize, count: usize) -> usize {
    let bytes = &bytes[first / 8..(first + count).div_ceil(8)];
    let window = bytes.iter().rev().fold(0, |window, &byte| window << 8 | usize::from(byte));
    (window >> (first % 8)) & ((1 << count) - 1)
}

/// Value `index` of 32, in the order of [`Tile::nibbles`].
pub(super) fn read_nibble(bytes: &[u8], index: usize) -> u8 {
    (bytes[index % 16] >> (index / 16 * 4)) & 15
}

/// `table` plus `zero`, for [`Simd::look_up`].
pub(super) const fn raised(table: [i8; 16], zero: u8) -> [u8; 16] {
    let mut raised = [0; 16];
    let mut index = 0;
    while index < 16 {
        raised[index] = zero.wrapping_add_signed(table[index]);
        index += 1;
    }
    raised
}
