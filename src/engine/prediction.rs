//! What the model gave for one position.

use super::Logprob;
use super::sampler::{Candidate, keep_best};
use super::scheduler::Step;
use crate::error::{Error, Result, error};
use crate::graph::Output;

/// An output that no request of the step needs is empty.
#[derive(Clone, Copy)]
pub(super) struct Prediction<'a> {
    pub position: usize,
    /// A row of [`crate::graph::Op::TopK`].
    pub ranked: &'a [f32],
    pub logits: &'a [f32],
    /// A row of [`Output::Embedding`] or of [`Output::Scores`]. No model has both.
    pub pooled: &'a [f32],
}

impl<'a> Prediction<'a> {
    /// One row of a step's `outputs`, which are those that were `wanted`.
    pub fn of(outputs: &'a [Vec<f32>], wanted: &[Output], step: &Step, row: usize) -> Self {
        let row_of = |names: &[Output]| {
            let all =
                wanted.iter().position(|name| names.contains(name)).map_or(&[][..], |found| &outputs[found]);
            let width = all.len() / step.outputs.len();
            &all[row * width..][..width]
        };
        Self {
            position: step.outputs[row].1,
            ranked: row_of(&[Output::Ranked]),
            logits: row_of(&[Output::Logits]),
            pooled: row_of(&[Output::Embedding, Output::Scores]),
        }
    }

    pub fn check_logits(&self) -> Result<()> {
        if self.ranked[0].is_finite() { Ok(()) } else { Err(self.not_finite("logits")) }
    }

    pub fn not_finite(&self, what: &str) -> Error {
        error!(
            NotFinite,
            "the model computed NaN or infinite {what} at position {}. Verify the model on this device \
             (`sconce verify`) to learn which of the two is at fault",
            self.position
        )
    }

    /// At least the `count` best tokens, in any order.
    pub fn candidates(&self, count: usize) -> Vec<Candidate> {
        let (logits, tokens) = self.ranked[1..].split_at(self.ranked.len() / 2);
        if count > tokens.len() && !self.logits.is_empty() {
            return (0..).zip(self.logits.iter().copied()).collect();
        }
        tokens.iter().map(|&token| token as u32).zip(logits.iter().copied()).collect()
    }

    pub fn best(&self, count: usize) -> Vec<Logprob> {
        let mut candidates = if count == 0 { vec![] } else { self.candidates(count) };
        keep_best(&mut candidates, count);
        candidates
            .into_iter()
            .map(|(token, logit)| Logprob { token, logprob: self.normalize(logit) })
            .collect()
    }

    /// Of a token that is ranked, or of any if all logits were read.
    pub fn logprob(&self, token: u32) -> f32 {
        let ranked =
            || self.candidates(0).into_iter().find(|&(other, _)| other == token).map(|(_, logit)| logit);
        self.normalize(self.logits.get(token as usize).copied().or_else(ranked).expect("it was read"))
    }

    fn normalize(&self, logit: f32) -> f32 {
        (logit - self.ranked[0]).min(0.0)
    }
}
