//! From a text's pooled rows to its embedding or its score.

use std::ops::Range;

use super::prediction::Prediction;
use super::request::Goal;
use super::{Event, Model, RequestId};
use crate::error::Result;
use crate::graph::Output;
use crate::model::{Pooling, Score};

/// A text that runs in several steps gives a mean for each. This joins them.
pub(super) struct Pooler {
    goal: Goal,
    /// Those that are still to come.
    positions: Range<usize>,
    count: usize,
    mean: Vec<f64>,
}

impl Pooler {
    pub fn new(goal: Goal, positions: Range<usize>) -> Self {
        Self { goal, count: positions.len(), positions, mean: vec![] }
    }

    pub fn outputs(&self) -> &'static [Output] {
        if self.goal == Goal::Score { &[Output::Scores] } else { &[Output::Embedding] }
    }

    pub fn is_done(&self) -> bool {
        self.positions.is_empty()
    }

    /// Gives the result after the last position, or without pooling after each.
    pub fn add(
        &mut self,
        model: &Model,
        request: RequestId,
        prediction: Prediction<'_>,
    ) -> Result<Option<Event>> {
        if !prediction.pooled.iter().all(|value| value.is_finite()) {
            return Err(prediction.not_finite("values"));
        }
        if let Goal::Embedding { pooling: Pooling::None, dimensions } = self.goal {
            self.positions.start += 1;
            let vector = prediction.pooled[..dimensions.unwrap_or(prediction.pooled.len())].to_vec();
            return Ok(Some(Event::Embedding { request, vector }));
        }
        let share = (prediction.position + 1 - self.positions.start) as f64 / self.count as f64;
        self.positions.start = prediction.position + 1;
        self.mean.resize(prediction.pooled.len(), 0.0);
        for (mean, &value) in self.mean.iter_mut().zip(prediction.pooled) {
            *mean += share * f64::from(value);
        }
        Ok(self.is_done().then(|| match self.goal {
            Goal::Embedding { dimensions, .. } => Event::Embedding {
                request,
                vector: normalized(&self.mean[..dimensions.unwrap_or(self.mean.len())]),
            },
            _ => Event::Score { request, score: score(model.network().retrieval.score, &self.mean) as f32 },
        }))
    }
}

fn normalized(values: &[f64]) -> Vec<f32> {
    let length = values.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    values.iter().map(|value| (value / length) as f32).collect()
}

fn score(kind: Score, logits: &[f64]) -> f64 {
    match kind {
        Score::Logit => logits[0],
        Score::Probability => logits.iter().map(|logit| (logit - logits[0]).exp()).sum::<f64>().recip(),
    }
}

impl Pooling {
    /// Of a text of `length` tokens. A mean leaves out the first `skipped`.
    pub(super) fn positions(self, skipped: usize, length: usize) -> Option<Range<usize>> {
        let last = length.saturating_sub(1);
        match self {
            Self::Mean => Some(skipped.min(last)..length),
            Self::First => Some(0..1),
            Self::Last => Some(last..length),
            Self::None => None,
        }
    }
}
