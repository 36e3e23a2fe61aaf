//! A prompt's hidden states, pooled into one vector.

use super::prediction::Prediction;
use crate::error::Result;
use crate::graph::Norm;
use crate::model::Pooling;

/// Sums the hidden states of some positions.
pub(super) struct Pooler {
    pub positions: std::ops::Range<usize>,
    sum: Vec<f64>,
}

impl Pooler {
    pub fn new(pooling: Pooling, length: usize) -> Self {
        let positions = match pooling {
            Pooling::Mean => 0..length,
            Pooling::First => 0..1,
            Pooling::Last => length - 1..length,
        };
        Self { positions, sum: vec![] }
    }

    /// Gives the embedding, of length 1, after the last position.
    pub fn add(&mut self, prediction: Prediction<'_>, norm: &Norm) -> Result<Option<Vec<f32>>> {
        let hidden = || prediction.hidden.iter().map(|&value| f64::from(value));
        let mean_square = hidden().map(|value| value * value).sum::<f64>() / prediction.hidden.len() as f64;
        if !mean_square.is_finite() {
            return Err(prediction.not_finite("values"));
        }
        let scale = (mean_square + f64::from(norm.epsilon)).sqrt().recip();
        self.sum.resize(prediction.hidden.len(), 0.0);
        for ((sum, value), &weight) in self.sum.iter_mut().zip(hidden()).zip(norm.weight.iter()) {
            *sum += value * scale * f64::from(weight);
        }
        Ok((prediction.position + 1 == self.positions.end).then(|| {
            let length = self.sum.iter().map(|sum| sum * sum).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            self.sum.iter().map(|sum| (sum / length) as f32).collect()
        }))
    }
}
