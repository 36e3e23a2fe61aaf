//! Choosing scales for encoders.

/// The value of greatest magnitude, with its sign.
pub(super) fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |extreme: f32, &value| if value.abs() > extreme.abs() { value } else { extreme })
}

/// `1 / scale`, or 0 for the scale of an empty block.
pub(super) fn reciprocal(scale: f32) -> f32 {
    if scale.is_normal() { 1.0 / scale } else { 0.0 }
}

/// The nearest integer within `low..=high`.
pub(super) fn nearest(value: f32, low: f32, high: f32) -> f32 {
    // Adding and removing 1.5 * 2^23 rounds without a library call.
    (value.clamp(low, high) + 12_582_912.0) - 12_582_912.0
}

/// The scale for `value = scale * quant`, quants in `-half..half`. Large values count most.
pub(super) fn symmetric(values: &[f32], half: f32) -> f32 {
    let extreme = extreme(values);
    let (mut best_gain, mut best_scale) = (0.0, extreme / -half);
    for step in -9..=9 {
        let inverse = -(half + 0.1 * step as f32) * reciprocal(extreme);
        let (mut along, mut length) = (0.0, 0.0);
        for &value in values {
            let quant = nearest(value * inverse, -half, half - 1.0);
            along += value * value * value * quant;
            length += value * value * quant * quant;
        }
        let scale = along * reciprocal(length);
        if scale * along > best_gain {
            (best_gain, best_scale) = (scale * along, scale);
        }
    }
    best_scale
}

/// Weighted least squares for `value = scale * quant - minimum`, quants in `0..=largest`.
pub(super) struct Affine<'a> {
    values: &'a [f32],
    largest: f32,
    /// Added to each value's magnitude to give its weight.
    base_weight: f32,
}

impl<'a> Affine<'a> {
    pub fn new(values: &'a [f32], largest: f32) -> Self {
        let mean_square = values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32;
        Self { values, largest, base_weight: mean_square.sqrt() }
    }

    pub fn quants(&self, scale: f32, minimum: f32) -> impl Iterator<Item = f32> {
        let (inverse, largest) = (reciprocal(scale), self.largest);
        self.values.iter().map(move |value| nearest((value + minimum) * inverse, 0.0, largest))
    }

    pub fn error(&self, scale: f32, minimum: f32) -> f32 {
        let error = |(value, quant): (&f32, f32)| {
            (self.base_weight + value.abs()) * (scale * quant - minimum - value).powi(2)
        };
        self.values.iter().zip(self.quants(scale, minimum)).map(error).sum()
    }

    /// The best scale and minimum found; neither is negative.
    pub fn search(&self) -> (f32, f32) {
        let minimum = -self.values.iter().copied().fold(0.0, f32::min);
        let range = self.values.iter().copied().fold(-minimum, f32::max) + minimum;
        let mut best = (range / self.largest, minimum);
        let mut best_error = self.error(best.0, best.1);
        for step in -5..=5 {
            let candidate = self.refit(range / (self.largest + 0.2 * step as f32), minimum);
            let error = self.error(candidate.0, candidate.1);
            if error < best_error && candidate.0 >= 0.0 {
                (best, best_error) = (candidate, error);
            }
        }
        best
    }

    /// The line that best fits the quants which `scale` and `minimum` choose.
    fn refit(&self, scale: f32, minimum: f32) -> (f32, f32) {
        let [mut total, mut quants, mut squares, mut values, mut products] = [0.0f32; 5];
        for (value, quant) in self.values.iter().zip(self.quants(scale, minimum)) {
            let weight = self.base_weight + value.abs();
            total += weight;
            quants += weight * quant;
            squares += weight * quant * quant;
            values += weight * value;
            products += weight * quant * value;
        }
        let inverse = reciprocal(total * squares - quants * quants);
        let minimum = (quants * products - squares * values) * inverse;
        if minimum < 0.0 {
            return (products * reciprocal(squares), 0.0);
        }
        ((total * products - quants * values) * inverse, minimum)
    }
}
