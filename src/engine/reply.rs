//! One reply's way from logits to events.

use super::prediction::Prediction;
use super::sampler::Sampler;
use super::{Event, FinishReason, Model, Request, RequestId, Ticket};
use crate::error::{Result, error};
use crate::text::ReplyStream;

pub(super) struct Reply {
    id: RequestId,
    sampler: Sampler,
    /// Absent where the model has no tokenizer.
    stream: Option<ReplyStream>,
    /// The length, prompt included, at which `max_tokens` ends it.
    longest: usize,
    context: usize,
    ignore_eos: bool,
    logprobs: usize,
}

pub(super) struct Ending {
    pub reason: FinishReason,
    /// The stop string that caused it.
    pub stop: Option<String>,
}

impl Reply {
    pub fn new(model: &Model, context: usize, ticket: Ticket, request: &Request) -> Result<Self> {
        let Request { ref prompt, ignore_eos, logprobs, .. } = *request;
        let format = request.format.clone().under(request.constraint.as_ref());
        let stream = model
            .tokenizer()
            .ok()
            .map(|tokenizer| ReplyStream::new(tokenizer, prompt, &request.stop, &format, ticket.seed));
        let sampler = Sampler::new(request.sampling.clone(), ticket.seed, request.choice);
        let longest = prompt.len().saturating_add(request.max_tokens.unwrap_or(usize::MAX));
        Ok(Self { id: ticket.id, sampler, stream, longest, context, ignore_eos, logprobs })
    }

    /// Gives how many of the best tokens it needs at `position`.
    pub fn prepare(&mut self, model: &Model, history: &[u32], position: usize) -> usize {
        if position + 1 < history.len() {
            return usize::MAX;
        }
        let spell = |token| model.tokenizer().map_or(vec![], |tokenizer| tokenizer.token_bytes(token));
        self.sampler.prepare(history, spell);
        self.sampler.candidates_needed().max(self.logprobs)
    }

    /// Scores the prompt's next token, or else chooses one and adds it to `history`.
    pub fn advance(
        &mut self,
        model: &Model,
        history: &mut Vec<u32>,
        prediction: Prediction<'_>,
        events: &mut Vec<Event>,
    ) -> Result<Option<Ending>> {
        prediction.check_logits()?;
        let (request, logprobs) = (self.id, prediction.best(self.logprobs));
        if let Some(&token) = history.get(prediction.position + 1) {
            events.push(Event::PromptToken { request, token, logprob: prediction.logprob(token), logprobs });
            return Ok(None);
        }
        if history.len() == self.longest {
            return Ok(Some(Ending { reason: FinishReason::Length, stop: None }));
        }
        let token = self.sampler.choose(prediction.candidates(self.sampler.candidates_needed())).ok_or_else(
            || error!(InvalidRequest, "the logit bias bans every token that could come next. Ban fewer"),
        )?;
        history.push(token);

        let mut stopped = !self.ignore_eos && model.ends_generation(token);
        let mut text = String::new();
        if let (Some(stream), Ok(tokenizer), false) = (&mut self.stream, model.tokenizer(), stopped) {
            let piece = stream.push(tokenizer, token);
            (text, stopped) = (piece.text, piece.stop.is_some());
        }
        let reason = match history.len() {
            _ if stopped => Some(FinishReason::Stop),
            length if length == self.longest => Some(FinishReason::Length),
            length => (length == self.context).then_some(FinishReason::ContextFull),
        };
        if let Some(stream) = self.stream.as_mut().filter(|_| reason.is_some()) {
            text += &stream.finish().text;
        }
        let (reasoning, calls, logprob) = (String::new(), vec![], prediction.logprob(token));
        events.push(Event::Token { request, token, text, reasoning, calls, logprob, logprobs });
        Ok(reason.map(|reason| Ending { reason, stop: None }))
    }
}
