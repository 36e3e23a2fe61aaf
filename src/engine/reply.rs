//! One request's way from logits to events.

use super::request::{Event, FinishReason, Logprob, Request, RequestId};
use super::sampler::{Candidate, keep_best};
use super::{Model, Ticket};
use crate::error::{Result, error};
use crate::text::TextStream;

pub(super) struct Reply {
    pub id: RequestId,
    pub done: bool,
    request: Request,
    seed: u64,
    context: usize,
    /// Absent where the model has no tokenizer.
    stream: Option<TextStream>,
}

/// What the model gave for one position.
pub(super) struct Prediction<'a> {
    /// A row of [`crate::graph::Op::TopK`].
    pub ranked: &'a [f32],
    /// If they were read back.
    pub logits: Option<&'a [f32]>,
}

impl Reply {
    pub fn new(model: &Model, context: usize, ticket: Ticket, request: Request) -> Result<Self> {
        request.check_within(model, context)?;
        let stream = model
            .tokenizer()
            .ok()
            .map(|tokenizer| TextStream::new(tokenizer, &request.prompt, &request.stop));
        Ok(Self { id: ticket.id, done: false, request, seed: ticket.seed, context, stream })
    }

    pub fn candidates_needed(&self, history: &[u32]) -> usize {
        self.request.sampling.candidates_needed(history).max(self.request.logprobs)
    }

    /// Chooses the next token and adds it to `history`.
    pub fn advance(
        &mut self,
        model: &Model,
        history: &mut Vec<u32>,
        prediction: Prediction<'_>,
        events: &mut Vec<Event>,
    ) {
        let request = self.id;
        if self.request.max_tokens == Some(0) {
            self.done = true;
            return events.push(Event::Finished { request, reason: FinishReason::Length });
        }
        let normalizer = prediction.ranked[0];
        if !normalizer.is_finite() {
            self.done = true;
            let error = error!(
                NotFinite,
                "the model computed NaN or infinite logits at position {}. Run `sconce verify` with the same model and \
                 device to learn which of the two is at fault",
                history.len() - 1
            );
            return events.push(Event::Failed { request, error });
        }
        let mut candidates = prediction.candidates();
        keep_best(&mut candidates, self.candidates_needed(history));
        let logprob = |&(token, logit): &Candidate| Logprob { token, logprob: (logit - normalizer).min(0.0) };
        let logprobs = candidates.iter().take(self.request.logprobs).map(logprob).collect();
        let token = self.request.sampling.choose(candidates, history, self.seed);
        history.push(token);

        let mut stopped = !self.request.ignore_eos && model.ends_generation(token);
        let mut text = String::new();
        if let (Some(stream), Ok(tokenizer), false) = (&mut self.stream, model.tokenizer(), stopped) {
            let piece = stream.push(tokenizer, token);
            (text, stopped) = (piece.text, piece.stopped);
        }
        let reason = match history.len() {
            _ if stopped => Some(FinishReason::Stop),
            length if Some(length - self.request.prompt.len()) == self.request.max_tokens => {
                Some(FinishReason::Length)
            }
            length => (length == self.context).then_some(FinishReason::ContextFull),
        };
        self.done = reason.is_some();
        if let Some(stream) = self.stream.as_mut().filter(|_| self.done) {
            text += &stream.finish();
        }
        events.push(Event::Token { request, token, text, logprobs });
        events.extend(reason.map(|reason| Event::Finished { request, reason }));
    }
}

impl Prediction<'_> {
    fn candidates(&self) -> Vec<Candidate> {
        let (logits, tokens) = self.ranked[1..].split_at(self.ranked.len() / 2);
        match self.logits {
            Some(all) => (0..).zip(all.iter().copied()).collect(),
            None => tokens.iter().map(|&token| token as u32).zip(logits.iter().copied()).collect(),
        }
    }
}
