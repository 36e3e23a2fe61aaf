//! One reply's way from logits to events.

use super::group::Member;
use super::masks::Masks;
use super::prediction::Prediction;
use super::sampler::Sampler;
use super::{Event, FinishReason, Model, RequestId};
use crate::error::{Result, error};
use crate::graph::Pick;
use crate::random;
use crate::text::{Piece, ReplyStream};

pub(super) struct Reply {
    id: RequestId,
    pub sampler: Sampler,
    /// Absent where the model has no tokenizer.
    stream: Option<ReplyStream>,
    /// Absent where the reply is free.
    pub masks: Option<Masks>,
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
    pub fn new(model: &Model, context: usize, member: &Member<'_>, masks: Option<Masks>) -> Self {
        let Member { ticket, settings, prompt, choice } = *member;
        let prompt = &prompt.tokens;
        // Calls in other turns and choices of the same seed must get other ids.
        let call_seed = random::draw(random::draw(ticket.seed, choice), prompt.len() as u64);
        let stream = |tokenizer| {
            ReplyStream::new(tokenizer, prompt, &settings.stop, &settings.reply_format(), call_seed)
        };
        Self {
            id: ticket.id,
            sampler: Sampler::new(model.restrict(settings.sampling.clone()), ticket.seed, choice),
            stream: model.tokenizer().ok().map(stream),
            // Nothing can follow the end of a grammar.
            ignore_eos: settings.ignore_eos && masks.is_none(),
            masks,
            longest: prompt.len().saturating_add(settings.max_tokens.unwrap_or(usize::MAX)),
            context,
            logprobs: settings.logprobs,
        }
    }

    /// Gives how many of the best tokens it needs at `position`.
    pub fn prepare(&mut self, model: &Model, history: &[u32], position: usize) -> usize {
        if position + 1 < history.len() {
            return usize::MAX;
        }
        // What a drafted position needs is known only once those before it are accepted.
        if position >= history.len() {
            return if self.masks.is_some() || self.sampler.reads_history() { usize::MAX } else { 0 };
        }
        self.sampler.prepare(history, |token| model.spell(token));
        self.candidates_needed().max(self.logprobs)
    }

    /// How many more tokens it may get.
    pub fn room(&self, history: &[u32]) -> usize {
        self.longest.min(self.context) - history.len()
    }

    fn candidates_needed(&self) -> usize {
        if self.masks.is_some() { usize::MAX } else { self.sampler.candidates_needed() }
    }

    /// How a device can guess the token that it is ready for, and how many of the best it needs after that one.
    pub fn pick(&self) -> (Pick, usize) {
        let mask = self.masks.as_ref().and_then(|masks| masks.allowed().ok().flatten());
        let pick = Pick { allowed: mask.map_or(vec![], |mask| mask.words().into()), ..self.sampler.pick() };
        let needed = if self.masks.is_some() { usize::MAX } else { self.sampler.candidates_needed_next() };
        (pick, needed.max(self.logprobs))
    }

    fn choose(&self, prediction: Prediction<'_>) -> Result<u32> {
        let mut candidates = prediction.candidates(self.candidates_needed());
        if let Some(mask) = self.masks.as_ref().map_or(Ok(None), Masks::allowed)? {
            candidates.retain(|&(token, _)| mask.allows(token));
        }
        self.sampler.choose(candidates).ok_or_else(|| {
            error!(InvalidRequest, "the logit bias bans every token that could come next. Ban fewer")
        })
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
        let request = self.id;
        let logprobs = prediction.best(self.logprobs);
        if let Some(&token) = history.get(prediction.position + 1) {
            events.push(Event::PromptToken { request, token, logprob: prediction.logprob(token), logprobs });
            return Ok(None);
        }
        if history.len() == self.longest {
            return Ok(Some(Ending { reason: FinishReason::Length, stop: None }));
        }
        let token = self.choose(prediction)?;
        history.push(token);

        let ended = !self.ignore_eos && model.end_tokens().contains(&token);
        let mut piece = match (&mut self.stream, model.tokenizer()) {
            (Some(stream), Ok(tokenizer)) if !ended => stream.push(tokenizer, token),
            _ => Piece::default(),
        };
        let reason = match history.len() {
            _ if ended || piece.stop.is_some() => Some(FinishReason::Stop),
            length if length == self.longest => Some(FinishReason::Length),
            length => (length == self.context).then_some(FinishReason::ContextFull),
        };
        if let Some(masks) = self.masks.as_mut().filter(|_| reason.is_none()) {
            masks.advance(token)?;
        }
        if let Some(rest) = self.stream.as_mut().filter(|_| reason.is_some()).map(ReplyStream::finish) {
            piece.reasoning += &rest.reasoning;
            piece.text += &rest.text;
            piece.calls.extend(rest.calls);
        }
        let Piece { text, reasoning, calls, stop } = piece;
        let logprob = prediction.logprob(token);
        events.push(Event::Token { request, token, text, reasoning, calls, logprob, logprobs });
        Ok(reason.map(|reason| Ending { reason, stop }))
    }
}
