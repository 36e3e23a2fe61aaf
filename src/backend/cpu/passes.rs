//! The inner loops of [`super::byte_panels`]: a few tokens times a stretch of two unpacked tiles.

use std::array::from_fn;

use bytemuck::Zeroable;

use super::inputs::ByteGroup;
use super::kernels::{add_group, part_of, parts, without_zero};
use crate::quant::Group;
use crate::simd::{Dots, ShortDots, Simd};

/// With two tiles, they give as many independent sums as two units with a latency of four can take.
pub(super) const PANEL: usize = 4;
pub(super) const LONGEST_STRETCH: usize = 16;

pub(super) type Sums<S> = [<S as Simd>::Floats; 2];

/// One way to multiply bytes.
pub(super) trait Multiplier<S: Simd>: Copy + Send + Sync {
    /// The groups of a stretch: whole blocks of any format, which leave half of the L1 cache free.
    const STRETCH: usize;
    /// So many tokens do not pay for unpacking weights into memory.
    const TOO_FEW_TOKENS: usize;
    /// Of a task, for the L2 caches of the processors that multiply this way.
    const MOST_TOKENS: usize;
    type Scratch: Zeroable;

    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// A group's quants as [`Self::multiply`] reads them, and the zero that they then have.
    fn arrange(self, quants: [S::Words; 8], zero: Option<u8>, largest: u8) -> ([S::Words; 8], Option<u8>);

    fn multiply<const TOKENS: usize, const HALVES: bool, const CENTERED: bool>(
        self,
        pass: Pass<'_, S>,
        scratch: &mut Self::Scratch,
        results: &mut [Sums<S>; TOKENS],
    );
}

/// What to prefetch for every group: `step` bytes of each tile, and a group of each of the next panel's tokens.
pub(super) struct Ahead {
    pub inputs: [*const ByteGroup; PANEL],
    pub starts: [*const u8; 2],
    pub step: usize,
}

/// A panel of tokens over a stretch.
pub(super) struct Pass<'a, S: Simd> {
    pub simd: S,
    pub weights: &'a [[Group<S>; 2]],
    /// Of the format's quants, before they were arranged.
    pub largest: u8,
    pub rows: &'a [&'a [ByteGroup]],
    /// The stretch's first group.
    pub first: usize,
    pub ahead: Ahead,
}

impl<S: Simd> Pass<'_, S> {
    #[inline(always)]
    pub fn multiply<M: Multiplier<S>, const HALVES: bool, const CENTERED: bool>(
        self,
        multiplier: M,
        scratch: &mut M::Scratch,
        sums: &mut [Sums<S>],
    ) {
        match sums.as_mut_array() {
            Some(sums) => multiplier.multiply::<PANEL, HALVES, CENTERED>(self, scratch, sums),
            None => multiplier.multiply::<{ PANEL / 2 }, HALVES, CENTERED>(
                self,
                scratch,
                sums.as_mut_array().expect("half a panel"),
            ),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct WithDots<D>(pub D);

impl<S: Simd, D: Dots<S::Words>> Multiplier<S> for WithDots<D> {
    const STRETCH: usize = LONGEST_STRETCH;
    const TOO_FEW_TOKENS: usize = PANEL;
    const MOST_TOKENS: usize = 128;
    type Scratch = ();

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.vectorize(kernel)
    }

    /// Every zero becomes 128, so that one of [`ByteGroup::starts`] serves all formats.
    #[inline(always)]
    fn arrange(self, quants: [S::Words; 8], zero: Option<u8>, _: u8) -> ([S::Words; 8], Option<u8>) {
        (self.0.arrange(quants, zero.map_or(0, |zero| 128 - zero)), zero.and(Some(128)))
    }

    #[inline(always)]
    fn multiply<const TOKENS: usize, const HALVES: bool, const CENTERED: bool>(
        self,
        Pass { simd, weights, rows, first, ahead, .. }: Pass<'_, S>,
        (): &mut (),
        results: &mut [Sums<S>; TOKENS],
    ) {
        let rows: [_; TOKENS] = from_fn(|token| &rows[token][first..][..weights.len()]);
        let mut sums = *results;
        for (group, weights) in weights.iter().enumerate() {
            for line in (0..ahead.step).step_by(64) {
                for start in ahead.starts {
                    simd.prefetch(start.wrapping_add(group * ahead.step + line), 64);
                }
            }
            for start in ahead.inputs {
                simd.prefetch(start.wrapping_add(group).cast(), 1);
            }
            let inputs: [_; TOKENS] = from_fn(|token| &rows[token][group]);
            let mut products = [[[simd.splat_word(0); 2]; TOKENS]; 2];
            for (part, products) in products.iter_mut().enumerate().take(parts(HALVES)) {
                let (words, which) = part_of(HALVES, part);
                *products = self.0.dots(
                    from_fn(|token| if CENTERED { inputs[token].starts[which] } else { 0 }),
                    [&weights[0].quants[words.clone()], &weights[1].quants[words.clone()]],
                    from_fn(|token| &inputs[token].quants[words.clone()]),
                );
            }
            for token in 0..TOKENS {
                for side in 0..2 {
                    let dots =
                        [simd.to_floats(products[0][token][side]), simd.to_floats(products[1][token][side])];
                    sums[token][side] = add_group(
                        simd,
                        HALVES,
                        CENTERED,
                        &weights[side],
                        inputs[token],
                        dots,
                        sums[token][side],
                    );
                }
            }
        }
        *results = sums;
    }
}

#[derive(Clone, Copy)]
pub(super) struct WithShortDots<D>(pub D);

const SHORT_STRETCH: usize = 8;
/// Larger quants, which all have a zero, are faster as signed bytes.
const LARGEST_UNSIGNED: u8 = 64;

/// For each group of a stretch, part, token and tile.
type Products<S> = [[[[<S as Simd>::Words; 2]; PANEL]; 2]; SHORT_STRETCH];

impl<S: Simd, D: ShortDots<S::Words>> Multiplier<S> for WithShortDots<D> {
    const STRETCH: usize = SHORT_STRETCH;
    const TOO_FEW_TOKENS: usize = 2 * PANEL - 1;
    const MOST_TOKENS: usize = 64;
    type Scratch = Products<S>;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.vectorize(kernel)
    }

    #[inline(always)]
    fn arrange(self, quants: [S::Words; 8], zero: Option<u8>, largest: u8) -> ([S::Words; 8], Option<u8>) {
        if largest <= LARGEST_UNSIGNED {
            return (quants, zero);
        }
        (self.0.center(quants, zero.expect("large quants have a zero")), Some(0))
    }

    #[inline(always)]
    fn multiply<const TOKENS: usize, const HALVES: bool, const CENTERED: bool>(
        self,
        pass: Pass<'_, S>,
        scratch: &mut Self::Scratch,
        results: &mut [Sums<S>; TOKENS],
    ) {
        // The processor fetches the inputs better by itself.
        for start in pass.ahead.starts {
            pass.simd.prefetch(start, pass.weights.len() * pass.ahead.step);
        }
        match pass.largest {
            ..=16 => self.multiply_up_to::<S, TOKENS, HALVES, CENTERED, 16>(pass, scratch, results),
            17..=32 => self.multiply_up_to::<S, TOKENS, HALVES, CENTERED, 32>(pass, scratch, results),
            33..=LARGEST_UNSIGNED => {
                self.multiply_up_to::<S, TOKENS, HALVES, CENTERED, LARGEST_UNSIGNED>(pass, scratch, results);
            }
            _ => self.multiply_up_to::<S, TOKENS, HALVES, CENTERED, 255>(pass, scratch, results),
        }
    }
}

impl<D: Copy> WithShortDots<D> {
    /// All the dot products come first and then their scaling, as the registers hold the sums of only one.
    #[inline(always)]
    fn multiply_up_to<
        S: Simd,
        const TOKENS: usize,
        const HALVES: bool,
        const CENTERED: bool,
        const LARGEST: u8,
    >(
        self,
        Pass { simd, weights, rows, first, .. }: Pass<'_, S>,
        products: &mut Products<S>,
        results: &mut [Sums<S>; TOKENS],
    ) where
        D: ShortDots<S::Words>,
    {
        let rows: [_; TOKENS] = from_fn(|token| &rows[token][first..][..weights.len()]);
        for (group, (weights, products)) in weights.iter().zip(&mut *products).enumerate() {
            for (part, products) in products.iter_mut().enumerate().take(parts(HALVES)) {
                let (words, _) = part_of(HALVES, part);
                let quants = [&weights[0].quants[words.clone()], &weights[1].quants[words.clone()]];
                let inputs: [_; TOKENS] = from_fn(|token| &rows[token][group].quants[words.clone()]);
                let dots = if LARGEST <= LARGEST_UNSIGNED {
                    self.0.dots(LARGEST, quants, inputs)
                } else {
                    self.0.signed_dots(quants, inputs)
                };
                products[..TOKENS].copy_from_slice(&dots);
            }
        }
        let zero = weights[0][0].zero.unwrap_or(0);
        let mut sums = *results;
        for (group, (weights, products)) in weights.iter().zip(&*products).enumerate() {
            for token in 0..TOKENS {
                let input = &rows[token][group];
                for side in 0..2 {
                    let mut dots = [simd.splat(0.0); 2];
                    for (part, dot) in dots.iter_mut().enumerate().take(parts(HALVES)) {
                        *dot = simd.to_floats(products[part][token][side]);
                        if CENTERED && LARGEST <= LARGEST_UNSIGNED {
                            *dot = without_zero(simd, *dot, input.sums[part_of(HALVES, part).1], zero);
                        }
                    }
                    sums[token][side] =
                        add_group(simd, HALVES, CENTERED, &weights[side], input, dots, sums[token][side]);
                }
            }
        }
        *results = sums;
    }
}
