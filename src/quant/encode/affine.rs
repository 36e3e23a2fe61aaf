//! Searches for formats in which `value = scale * code + offset`, with codes from 0 to some largest.

use super::{Best, Lanes, Part, Source};
use crate::simd::Simd;

const GRIDS: usize = 12;

/// The scale, offset and codes of a block of 32: searched for if there is an importance, and otherwise by the
/// format's defined rounding, which spans the values exactly.
#[inline(always)]
pub(in crate::quant) fn fit<S: Simd>(source: Source<'_, S>, largest: f32) -> ([Lanes<S>; 2], [Lanes<S>; 32]) {
    let (low, high) = Lanes::bounds(source.values);
    let mut codes = [low; 32];
    if source.importance.is_some() {
        let [scale, offset] = search(source.part(0, 32), largest, f32::MAX);
        let line = [scale.to_half(), offset.to_half()];
        choose_codes(source.values, line, largest, &mut codes);
        return (line, codes);
    }
    let scale = (high - low) / largest;
    let inverse = scale.reciprocal();
    for (code, &value) in codes.iter_mut().zip(source.values) {
        *code = ((value - low) * inverse + 0.5).floor(largest);
    }
    ([scale, low], codes)
}

/// A block of 256 in `PARTS` parts. A part's scale, and its negated offset, are so many steps of two units.
pub(in crate::quant) struct Stepped<S: Simd, const PARTS: usize> {
    pub units: [Lanes<S>; 2],
    pub steps: [[Lanes<S>; 2]; PARTS],
    pub codes: [Lanes<S>; 256],
}

/// Fits each part freely, and then tries the steps around that fit, which go up to `most`.
#[inline(always)]
pub(in crate::quant) fn fit_stepped<S: Simd, const PARTS: usize>(
    source: Source<'_, S>,
    largest: f32,
    most: f32,
) -> Stepped<S, PARTS> {
    let size = 256 / PARTS;
    let zero = source.values[0].splat(0.0);
    let mut lines = [[zero; 2]; PARTS];
    let mut greatest = [zero; 2];
    for (index, line) in lines.iter_mut().enumerate() {
        *line = search(source.part(index, size), largest, 0.0);
        greatest = [line[0].max(greatest[0]), (-line[1]).max(greatest[1])];
    }
    let units = [(greatest[0] / most).to_half_above(), (greatest[1] / most).to_half_above()];
    let inverses = [units[0].reciprocal(), units[1].reciprocal()];
    let mut fitted = Stepped { units, steps: [units; PARTS], codes: [zero; 256] };
    for (index, [scale, offset]) in lines.into_iter().enumerate() {
        let part = source.part(index, size);
        let mut best = Best::new(zero);
        for change in [0.0, -1.0, 1.0] {
            let steps = (scale * inverses[0] + change).nearest(0.0, most);
            // The line turns about its middle, where most values are.
            let lowered = ((units[0] * steps - scale) * (largest / 2.0) - offset) * inverses[1];
            for change in [0.0, -1.0, 1.0] {
                let lowered = (lowered + change).nearest(0.0, most);
                best.offer(error(part, [units[0] * steps, -(units[1] * lowered)], largest), [steps, lowered]);
            }
        }
        fitted.steps[index] = best.choice;
        let line = [units[0] * best.choice[0], -(units[1] * best.choice[1])];
        choose_codes(part.values, line, largest, &mut fitted.codes[index * size..]);
    }
    fitted
}

/// The best scale and offset found, with the offset at most `ceiling`. Each trial lays a grid over the values, a
/// little finer or coarser than their span and shifted by a part of a step, and fits a line to the codes that this
/// chose.
#[inline(always)]
fn search<S: Simd>(part: Part<'_, S>, largest: f32, ceiling: f32) -> [Lanes<S>; 2] {
    let (low, high) = Lanes::bounds(part.values);
    let ceiling = low.splat(ceiling);
    let low = low.min(ceiling);
    let middle = (low + high) * 0.5;
    let inverse_span = (high - low).reciprocal();
    let [mut total, mut sum] = [low.splat(0.0); 2];
    for (&value, &cost) in part.values.iter().zip(part.costs) {
        total = total + cost;
        sum = sum + value * cost;
    }
    // Sums are taken about the mean value and the middle code, or f32 would lose their differences.
    let inverse_total = total.reciprocal();
    let mut best = Best::new(low);
    let mean = sum * inverse_total;
    for trial in 0..GRIDS {
        let finer = (1.8 + 0.12 * largest) * (trial as f32 / (GRIDS - 1) as f32 - 0.45);
        let inverse = inverse_span * (largest + finer);
        for shift in [0.0, -0.3, 0.3] {
            let origin = -(middle * inverse) + (largest / 2.0 + shift);
            let [mut codes, mut squares, mut products] = [low.splat(0.0); 3];
            for (&value, &cost) in part.values.iter().zip(part.costs) {
                let code = (value * inverse + origin).nearest(0.0, largest) - largest / 2.0;
                let weighted = code * cost;
                codes = codes + weighted;
                squares = squares + weighted * code;
                products = products + weighted * (value - mean);
            }
            let spread = squares - codes * codes * inverse_total;
            let mean_code = codes * inverse_total + largest / 2.0;
            let scale = (products * spread.reciprocal()).max(low.splat(0.0));
            let offset = mean - scale * mean_code;
            // Beyond the ceiling, the best line is the one that starts on it.
            let lever = total * mean_code;
            let pinned =
                (products + lever * (mean - ceiling.min(high))) * (spread + lever * mean_code).reciprocal();
            let scale = ceiling.if_less(offset, pinned, scale);
            let offset = offset.min(ceiling);
            let bias = scale * mean_code + offset - mean;
            best.offer(scale * (scale * spread - products * 2.0) + total * bias * bias, [scale, offset]);
        }
    }
    best.choice
}

#[inline(always)]
fn error<S: Simd>(part: Part<'_, S>, [scale, offset]: [Lanes<S>; 2], largest: f32) -> Lanes<S> {
    let inverse = scale.reciprocal();
    let mut error = scale.splat(0.0);
    for (&value, &cost) in part.values.iter().zip(part.costs) {
        let raised = value - offset;
        let miss = scale * (raised * inverse).nearest(0.0, largest) - raised;
        error = error + miss * miss * cost;
    }
    error
}

#[inline(always)]
fn choose_codes<S: Simd>(
    values: &[Lanes<S>],
    [scale, offset]: [Lanes<S>; 2],
    largest: f32,
    codes: &mut [Lanes<S>],
) {
    let inverse = scale.reciprocal();
    for (code, &value) in codes.iter_mut().zip(values) {
        *code = ((value - offset) * inverse).nearest(0.0, largest);
    }
}
