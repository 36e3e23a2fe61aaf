//! The search for formats whose runs of weights are entries of a codebook, with a sign for each weight.
//!
//! An entry's error is the sum of its two halves' errors, and there are few different halves. With those in a table,
//! an exact search of the whole codebook costs one comparison an entry.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Best, HEADROOM, Lanes, Part, Source};
use crate::quant::codebook::Codebook;
use crate::simd::Simd;

/// A half is numbered by its digits, in this many bits.
const HALF_BITS: usize = 7;
const HALVES: usize = 1 << HALF_BITS;
const MOST_STEPS: f32 = 15.0;

/// A codebook of runs of `RUN` weights, arranged for searching.
pub(in crate::quant) struct Lattice<const RUN: usize> {
    /// The magnitude that each digit stands for.
    levels: Vec<f32>,
    /// Each first half, with the second halves that follow it in some entry.
    halves: Vec<(u8, Vec<u8>)>,
    /// By the numbers of both halves.
    entries: Vec<u32>,
}

/// A block of 256 in `PARTS` parts, each with a scale of `unit * (2 * steps + 1)`.
pub(in crate::quant) struct Fitted<S: Simd, const PARTS: usize> {
    pub unit: Lanes<S>,
    pub steps: [Lanes<S>; PARTS],
    /// One for each run; the rest are unused.
    pub entries: [Lanes<S>; 64],
    /// 1 for a weight that is negated.
    pub flips: [Lanes<S>; 256],
}

impl<const RUN: usize> Lattice<RUN> {
    pub fn new<const COUNT: usize>(codebook: &Codebook<COUNT>) -> Self {
        let levels = codebook.magnitudes();
        let mut halves = BTreeMap::<u8, Vec<u8>>::new();
        let mut entries = vec![0; HALVES * HALVES];
        for entry in 0..COUNT {
            let [first, second] = [0, RUN / 2].map(|start| {
                (start..start + RUN / 2)
                    .fold(0, |number, index| number * levels.len() + codebook.digit(entry, index))
            });
            halves.entry(first as u8).or_default().push(second as u8);
            entries[first << HALF_BITS | second] = entry as u32;
        }
        Self { levels, halves: halves.into_iter().collect(), entries }
    }

    /// With `even_flips`, each eight weights have an even number of flips. `trials` count from the steps that
    /// just hold a part's extreme.
    #[inline(always)]
    pub fn fit<S: Simd, const PARTS: usize>(
        &self,
        source: Source<'_, S>,
        even_flips: bool,
        trials: RangeInclusive<i32>,
    ) -> Fitted<S, PARTS> {
        let costs = source.part(0, 256).costs;
        let size = 256 / PARTS;
        let zero = source.values[0].splat(0.0);
        let top = self.levels[self.levels.len() - 1];
        let unit = (Lanes::extreme(source.values).abs() / (top * (2.0 * MOST_STEPS + 1.0) * HEADROOM))
            .to_half_above();
        let mut fitted = Fitted { unit, steps: [zero; PARTS], entries: [zero; 64], flips: [zero; 256] };
        let mut magnitudes = [zero; 256];
        for (index, &value) in source.values.iter().enumerate() {
            fitted.flips[index] = value.is_less(zero);
            magnitudes[index] = value.abs();
        }
        for first in (0..256).step_by(8).filter(|_| even_flips) {
            make_even(&mut fitted.flips[first..][..8], &mut magnitudes[first..][..8], &costs[first..][..8]);
        }

        let mut tables = [[zero; HALVES]; 2];
        let runs = size / RUN;
        for index in 0..PARTS {
            let part = Part { values: &magnitudes, costs }.part(index, size);
            let exact = Lanes::extreme(part.values).abs() * unit.reciprocal() * (0.5 / top) - 0.5;
            // The steps, then an entry for each run.
            let mut best = Best::<S, 9>::new(zero);
            for change in trials.clone() {
                let mut error = zero;
                let mut choice = [(exact + change as f32).nearest(0.0, MOST_STEPS); 9];
                let scale = unit * (choice[0] * 2.0 + 1.0);
                for run in 0..runs {
                    let nearest = self.nearest(part.part(run, RUN), scale, &mut tables);
                    error = error + nearest.error;
                    choice[1 + run] = nearest.choice[0];
                }
                best.offer(error, choice);
            }
            fitted.steps[index] = best.choice[0];
            for run in 0..runs {
                let entries = zero.simd.gather(&self.entries, best.choice[1 + run].bits());
                fitted.entries[index * runs + run] = zero.with(zero.simd.to_floats(entries));
            }
        }
        fitted
    }

    /// The entry nearest to a run. Its choice holds the numbers of the halves as bits, not as a float.
    #[inline(always)]
    fn nearest<S: Simd>(
        &self,
        run: Part<'_, S>,
        scale: Lanes<S>,
        tables: &mut [[Lanes<S>; HALVES]; 2],
    ) -> Best<S, 1> {
        let simd = scale.simd;
        let mask = HALVES as u32 - 1;
        let [firsts, seconds] = tables;
        self.tabulate(run.part(0, RUN / 2), scale, firsts);
        let count = self.tabulate(run.part(1, RUN / 2), scale, seconds);
        // With its number in its lowest bits, the least error also tells which half has it.
        for (number, error) in (0..).zip(&mut seconds[..count]) {
            *error = error
                .with_bits(simd.or(simd.and(error.bits(), simd.splat_word(!mask)), simd.splat_word(number)));
        }
        let mut best = Best::new(scale);
        for (first, followers) in &self.halves {
            let mut least = scale.splat(f32::MAX);
            for &second in followers {
                least = least.min(seconds[usize::from(second) % HALVES]);
            }
            let numbers =
                simd.or(simd.bits(least.bits(), 0, mask), simd.splat_word(u32::from(*first) << HALF_BITS));
            best.offer(firsts[usize::from(*first) % HALVES] + least, [scale.with_bits(numbers)]);
        }
        best
    }

    /// The error of every combination of digits for `half`. Gives their count.
    #[inline(always)]
    fn tabulate<S: Simd>(
        &self,
        half: Part<'_, S>,
        scale: Lanes<S>,
        errors: &mut [Lanes<S>; HALVES],
    ) -> usize {
        // Not zero, which a number in the lowest bits would make subnormal, and slow.
        errors[0] = scale.splat(1e-30);
        let mut count = 1;
        // From the last digit, the least significant. Digit 0 comes last, as it overwrites what the others read.
        for (&value, &cost) in half.values.iter().zip(half.costs).rev() {
            for (digit, &level) in self.levels.iter().enumerate().rev() {
                let miss = scale * level - value;
                let error = miss * miss * cost;
                for rest in 0..count {
                    errors[(digit * count + rest) % HALVES] = errors[rest % HALVES] + error;
                }
            }
            count *= self.levels.len();
        }
        count
    }
}

/// Where the flips are odd, gives the wrong sign to the weight where that costs least.
#[inline(always)]
fn make_even<S: Simd>(flips: &mut [Lanes<S>], magnitudes: &mut [Lanes<S>], costs: &[f32]) {
    let mut is_odd = flips[0].splat(0.0);
    let mut cheapest = Best::new(flips[0]);
    for (index, &flip) in flips.iter().enumerate() {
        is_odd = (is_odd - flip).abs();
        cheapest.offer(magnitudes[index] * costs[index], [flip.splat(index as f32)]);
    }
    for (index, (flip, magnitude)) in flips.iter_mut().zip(magnitudes).enumerate() {
        let is_chosen = is_odd * (cheapest.choice[0] - index as f32).abs().is_less(flip.splat(0.5));
        *flip = (*flip - is_chosen).abs();
        *magnitude = *magnitude - *magnitude * is_chosen * 2.0;
    }
}
