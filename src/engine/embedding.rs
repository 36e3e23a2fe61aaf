//! A prompt's hidden states, pooled into one vector.

use std::str::FromStr;

use super::prediction::Prediction;
use crate::error::{Error, Result, error};
use crate::format::Metadata;
use crate::graph::Norm;

/// Which tokens of a prompt make its embedding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The mean of all.
    Mean,
    /// The first, which llama.cpp calls `cls`.
    First,
    /// The last.
    Last,
}

impl FromStr for Pooling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "mean" => Ok(Self::Mean),
            "cls" | "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            _ => Err(error!(InvalidRequest, "`{text}` is no kind of pooling. Use mean, last or cls")),
        }
    }
}

impl Pooling {
    pub(super) fn declared(metadata: &Metadata, architecture: &str) -> Result<Option<Self>> {
        Ok(match metadata.get::<usize>(&format!("{architecture}.pooling_type"))? {
            Some(1) => Some(Self::Mean),
            Some(2) => Some(Self::First),
            Some(3) => Some(Self::Last),
            _ => None,
        })
    }
}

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
