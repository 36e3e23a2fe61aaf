//! Searches for formats in which `value = scale * level`.

use std::ops::RangeInclusive;

use super::{Best, HEADROOM, Lanes, Part, Source};
use crate::simd::Simd;

/// What a format's codes stand for, in ascending order. The lowest level is the furthest from zero.
pub(in crate::quant) trait Levels {
    const LOW: f32;
    const HIGH: f32;

    fn nearest<S: Simd>(value: Lanes<S>) -> Lanes<S>;
    /// The code of the nearest level.
    fn code<S: Simd>(value: Lanes<S>) -> Lanes<S>;
}

/// The integers from `-HALF` up to `HALF - 1`.
pub(in crate::quant) struct Integers<const HALF: u8>;

impl<const HALF: u8> Levels for Integers<HALF> {
    const LOW: f32 = -(HALF as f32);
    const HIGH: f32 = HALF as f32 - 1.0;

    #[inline(always)]
    fn nearest<S: Simd>(value: Lanes<S>) -> Lanes<S> {
        value.nearest(Self::LOW, Self::HIGH)
    }

    #[inline(always)]
    fn code<S: Simd>(value: Lanes<S>) -> Lanes<S> {
        Self::nearest(value) - Self::LOW
    }
}

/// The scale and codes of a block of 32 integers: searched for if there is an importance, and otherwise by the
/// format's defined rounding, which puts the extreme value on the lowest level.
#[inline(always)]
pub(in crate::quant) fn fit_integers<const HALF: u8, S: Simd>(
    source: Source<'_, S>,
) -> (Lanes<S>, [Lanes<S>; 32]) {
    if source.importance.is_some() {
        return fit::<Integers<HALF>, S>(source);
    }
    let half = f32::from(HALF);
    let scale = Lanes::extreme(source.values) / -half;
    let inverse = scale.reciprocal();
    let mut codes = [scale; 32];
    for (code, &value) in codes.iter_mut().zip(source.values) {
        *code = (value * inverse + (half + 0.5)).floor(2.0 * half - 1.0);
    }
    (scale, codes)
}

/// The scale and codes of a block of 32. Each trial puts the extreme value near one end of the levels, and then
/// fits a scale to the levels that this chose.
#[inline(always)]
pub(in crate::quant) fn fit<L: Levels, S: Simd>(source: Source<'_, S>) -> (Lanes<S>, [Lanes<S>; 32]) {
    const TRIALS: usize = 16;
    let part = source.part(0, 32);
    let extreme = Lanes::extreme(source.values);
    let inverse = extreme.reciprocal();
    let mut best = Best::new(extreme);
    for end in [L::LOW, L::HIGH] {
        for trial in 0..TRIALS {
            let inverse = inverse * (end * (0.8 + 0.5 * trial as f32 / TRIALS as f32));
            let [mut along, mut length] = [extreme.splat(0.0); 2];
            for (&value, &cost) in part.values.iter().zip(part.costs) {
                let level = L::nearest(value * inverse);
                let weighted = level * cost;
                along = along + weighted * value;
                length = length + weighted * level;
            }
            let scale = along * length.reciprocal();
            best.offer(-(scale * along), [scale]);
        }
    }
    let scale = best.choice[0].to_half();
    let mut codes = [extreme; 32];
    choose_codes::<L, S>(source.values, scale, &mut codes);
    (scale, codes)
}

/// A block of 256 in `PARTS` parts, each with a scale of so many steps of one unit.
pub(in crate::quant) struct Stepped<S: Simd, const PARTS: usize> {
    pub unit: Lanes<S>,
    pub steps: [Lanes<S>; PARTS],
    pub codes: [Lanes<S>; 256],
}

/// Steps are integers in `-most..most`. The unit is fixed first, so that every trial is of a scale that can be
/// stored, and its error is the true one. `trials` count outwards from the steps that just hold a part's extreme.
#[inline(always)]
pub(in crate::quant) fn fit_stepped<L: Levels, S: Simd, const PARTS: usize>(
    source: Source<'_, S>,
    most: f32,
    trials: RangeInclusive<i32>,
) -> Stepped<S, PARTS> {
    let size = 256 / PARTS;
    let unit = (Lanes::extreme(source.values) / (L::LOW * -most * HEADROOM)).to_half_above();
    let mut fitted = Stepped { unit, steps: [unit; PARTS], codes: [unit; 256] };
    for index in 0..PARTS {
        let part = source.part(index, size);
        let extreme = Lanes::extreme(part.values) * unit.reciprocal();
        let mut best = Best::new(unit);
        for end in [L::LOW, L::HIGH] {
            let exact = extreme * (1.0 / end);
            let outward = exact.if_less(unit.splat(0.0), unit.splat(-1.0), unit.splat(1.0));
            for trial in trials.clone() {
                let steps = (exact + outward * trial as f32).nearest(-most, most - 1.0);
                best.offer(error::<L, S>(part, unit * steps), [steps]);
            }
        }
        fitted.steps[index] = best.choice[0];
        choose_codes::<L, S>(part.values, unit * best.choice[0], &mut fitted.codes[index * size..]);
    }
    fitted
}

#[inline(always)]
fn error<L: Levels, S: Simd>(part: Part<'_, S>, scale: Lanes<S>) -> Lanes<S> {
    let inverse = scale.reciprocal();
    let mut error = scale.splat(0.0);
    for (&value, &cost) in part.values.iter().zip(part.costs) {
        let miss = scale * L::nearest(value * inverse) - value;
        error = error + miss * miss * cost;
    }
    error
}

#[inline(always)]
fn choose_codes<L: Levels, S: Simd>(values: &[Lanes<S>], scale: Lanes<S>, codes: &mut [Lanes<S>]) {
    let inverse = scale.reciprocal();
    for (code, &value) in codes.iter_mut().zip(values) {
        *code = L::code(value * inverse);
    }
}
