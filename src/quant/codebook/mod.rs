//! What the IQ1, IQ2 and IQ3 formats share: a block names runs of 4 or 8 weights in a fixed codebook.
//!
//! `weight = unit * (2 * steps + 1) * level`. The block has an f16 unit, steps for each 16 or 32 weights, and
//! for each weight a flip, which negates its level; in IQ1 it lowers the level instead.
//!
//! The text files hold each entry as digits, one for each weight, that number the levels.

use super::block::{GROUP, Group, Tile, raised};
use crate::simd::Simd;

const TWO_BIT_LEVELS: [i8; 16] = mirrored(&[8, 25, 43]);
/// -1, 0 and 1 in eighths: plus one, or flipped, minus one.
const TERNARY_LEVELS: [i8; 16] = [-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0];

macro_rules! codebooks {
    ($($name:ident: $count:literal in $file:literal, $levels:expr, over $divisor:literal;)+) => {$(
        pub(super) static $name: Codebook<$count> = Codebook::new(include_bytes!($file), $levels, $divisor);
    )+};
}

codebooks! {
    IQ1: 2048 in "iq1.txt", TERNARY_LEVELS, over 8.0;
    IQ2_XXS: 256 in "iq2_xxs.txt", TWO_BIT_LEVELS, over 8.0;
    IQ2_XS: 512 in "iq2_xs.txt", TWO_BIT_LEVELS, over 8.0;
    IQ2_S: 1024 in "iq2_s.txt", TWO_BIT_LEVELS, over 8.0;
    IQ3_XXS: 256 in "iq3_xxs.txt", mirrored(&[4, 12, 20, 28, 36, 44, 52, 62]), over 4.0;
    IQ3_S: 512 in "iq3_s.txt", mirrored(&[1, 3, 5, 7, 9, 11, 13, 15]), over 1.0;
}

pub(super) struct Codebook<const COUNT: usize> {
    /// A digit a nibble: the low nibbles of a word are the first four, and the high ones any others.
    pub entries: [u32; COUNT],
    /// By digit, or by digit plus 8 when flipped. Raised by `zero`.
    levels: [u8; 16],
    zero: u8,
    /// What makes levels of those integers.
    fraction: f32,
}

impl<const COUNT: usize> Codebook<COUNT> {
    const fn new(text: &[u8], levels: [i8; 16], divisor: f32) -> Self {
        let mut zero = 0;
        let mut index = 0;
        while index < levels.len() {
            if levels[index].unsigned_abs() > zero {
                zero = levels[index].unsigned_abs();
            }
            index += 1;
        }
        Self { entries: parse(text), levels: raised(levels, zero), zero, fraction: 1.0 / divisor }
    }

    /// See [`super::Quantized::LARGEST`].
    pub const fn largest(&self) -> u8 {
        2 * self.zero
    }

    /// What each digit stands for in a codebook whose flips negate, at a unit of 1 and no steps.
    pub fn magnitudes(&self) -> Vec<f32> {
        let used = self.levels[..8].iter().take_while(|&&level| level > self.zero);
        used.map(|&level| f32::from(level - self.zero) * self.fraction).collect()
    }

    pub fn digit(&self, entry: usize, index: usize) -> usize {
        (self.entries[entry] >> digit_shift(index)) as usize & 7
    }

    /// Decodes one entry. `flips` has a bit for each of `values`.
    pub fn decode(&self, entry: usize, flips: usize, unit: f32, steps: usize, values: &mut [f32]) {
        let scale = unit * (2 * steps + 1) as f32 * self.fraction;
        for (index, value) in values.iter_mut().enumerate() {
            let level = self.levels[self.digit(entry, index) + 8 * ((flips >> index) & 1)];
            *value = scale * (f32::from(level) - f32::from(self.zero));
        }
    }

    /// A group from its 4 or 8 entries, a flip for each weight, and the steps of its halves.
    #[inline(always)]
    pub fn unpack<S: Simd, const N: usize>(
        &self,
        tile: Tile<'_, S>,
        mut entries: [S::Words; N],
        flips: S::Words,
        unit: S::Floats,
        steps: [S::Words; 2],
    ) -> Group<S> {
        let simd = tile.simd;
        for entry in &mut entries {
            *entry = simd.gather(&self.entries, *entry);
        }
        let words_an_entry = GROUP / 4 / N;
        let mut digits = [simd.splat_word(0); 8];
        for (index, word) in digits.iter_mut().enumerate() {
            *word = simd.bits(entries[index / words_an_entry], index % words_an_entry * 4, 0x0f0f_0f0f);
        }
        let mut scales = [simd.mul(unit, simd.splat(self.fraction)); 2];
        for (scale, steps) in scales.iter_mut().zip(steps) {
            *scale = simd.mul(*scale, simd.to_floats(simd.or(simd.shift_left(steps, 1), simd.splat_word(1))));
        }
        Group::centered(simd, tile.look_up(self.levels, tile.join_bits(digits, flips, 3)), scales, self.zero)
    }
}

/// Eight flips from seven: the last makes their number even.
pub(super) fn with_parity(seven: usize) -> usize {
    seven | (seven.count_ones() as usize % 2) << 7
}

/// [`with_parity`] for a group's four runs of eight weights.
#[inline(always)]
pub(super) fn unpack_with_parity<S: Simd>(tile: Tile<'_, S>, sevens: [S::Words; 4]) -> S::Words {
    let simd = tile.simd;
    let flips = tile.concatenate(sevens, 8);
    let mut parity = flips;
    for shift in [4, 2, 1] {
        parity = simd.xor(parity, simd.shift_left(parity, shift));
    }
    simd.or(flips, simd.and(parity, simd.splat_word(0x8080_8080)))
}

const fn digit_shift(index: usize) -> usize {
    index % 4 * 8 + index / 4 * 4
}

/// Levels that a flip negates.
const fn mirrored(sizes: &[i8]) -> [i8; 16] {
    let mut levels = [0; 16];
    let mut index = 0;
    while index < sizes.len() {
        levels[index] = sizes[index];
        levels[index + 8] = -sizes[index];
        index += 1;
    }
    levels
}

/// White space follows every entry.
const fn parse<const COUNT: usize>(mut text: &[u8]) -> [u32; COUNT] {
    let mut entries = [0; COUNT];
    let mut entry = 0;
    let mut digits = 0;
    while let [letter, rest @ ..] = text {
        if letter.is_ascii_digit() {
            entries[entry] |= ((*letter - b'0') as u32) << digit_shift(digits);
            digits += 1;
        } else if digits > 0 {
            entry += 1;
            digits = 0;
        }
        text = rest;
    }
    assert!(entry == COUNT, "a codebook lacks entries");
    entries
}
