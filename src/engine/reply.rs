//! One reply's way from logits to events.

use super::budget::ReasoningBudget;
use super::group::Member;
use super::masks::Masks;
use super::prediction::Prediction;
use super::sampler::{Candidate, Sampler};
use super::{Event, FinishReason, Logprob, Model, RequestId};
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
    logprobs_after_sampling: bool,
    budget: Option<ReasoningBudget>,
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
        let tokenizer = model.tokenizer().ok();
        let stream = tokenizer.map(stream);
        let budget = |tokens| Some(ReasoningBudget::new(tokens, stream.as_ref()?, tokenizer?));
        Self {
            budget: settings.reasoning_budget.and_then(budget),
            logprobs_after_sampling: settings.logprobs_after_sampling,
            id: ticket.id,
            sampler: Sampler::new(model.restrict(settings.sampling.clone()), ticket.seed, choice),
            stream,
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
            let is_free =
                !self.is_bound_within(position + 2 - history.len()) && !self.sampler.reads_history();
            return if is_free { 0 } else { usize::MAX };
        }
        self.sampler.prepare(history, |token| model.spell(token));
        self.candidates_needed().max(self.logprobs)
    }

    /// How many more tokens it may get.
    pub fn room(&self, history: &[u32]) -> usize {
        self.longest.min(self.context) - history.len()
    }

    /// Whether a grammar or the reasoning budget may decide one of the next so many tokens.
    fn is_bound_within(&self, tokens: usize) -> bool {
        self.masks.is_some() || self.budget.as_ref().is_some_and(|budget| budget.may_force_within(tokens))
    }

    fn candidates_needed(&self) -> usize {
        if self.is_bound_within(1) { usize::MAX } else { self.sampler.candidates_needed() }
    }

    /// How a device can guess the token that it is ready for, and how many of the best it needs after that one.
    pub fn pick(&self) -> (Pick, usize) {
        let mask = self.masks.as_ref().and_then(|masks| masks.allowed().ok().flatten());
        let pick = Pick { allowed: mask.map_or(vec![], |mask| mask.words().into()), ..self.sampler.pick() };
        let needed = if self.is_bound_within(2) { usize::MAX } else { self.sampler.candidates_needed_next() };
        (pick, needed.max(self.logprobs))
    }

    /// The tokens that may come next.
    fn candidates(&self, prediction: Prediction<'_>) -> Result<Vec<Candidate>> {
        let mut candidates = prediction.candidates(self.candidates_needed());
        if let Some(mask) = self.masks.as_ref().map_or(Ok(None), Masks::allowed)? {
            candidates.retain(|&(token, _)| mask.allows(token));
        }
        let forced = self.budget.as_ref().and_then(ReasoningBudget::forced);
        let forced = forced.and_then(|forced| candidates.iter().find(|&&(token, _)| token == forced));
        Ok(forced.map(|&only| vec![only]).unwrap_or(candidates))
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
        let mut logprobs = prediction.best(self.logprobs);
        if let Some(&token) = history.get(prediction.position + 1) {
            events.push(Event::PromptToken { request, token, logprob: prediction.logprob(token), logprobs });
            return Ok(None);
        }
        if history.len() == self.longest {
            return Ok(Some(Ending { reason: FinishReason::Length, stop: None }));
        }
        let candidates = self.candidates(prediction)?;
        let chances = self.logprobs_after_sampling.then(|| self.sampler.chances(candidates.clone()));
        let token = self.sampler.choose(candidates).ok_or_else(|| {
            error!(InvalidRequest, "the logit bias bans every token that could come next. Ban fewer")
        })?;
        history.push(token);
        let mut logprob = prediction.logprob(token);
        if let Some(chances) = chances {
            logprob = chances.iter().find(|chance| chance.0 == token).map_or(0.0, |chance| chance.1);
            let best = chances.into_iter().take(self.logprobs);
            logprobs = best.map(|(token, logprob)| Logprob { token, logprob }).collect();
        }

        let ended = !self.ignore_eos && model.end_tokens().contains(&token);
        let mut piece = match (&mut self.stream, model.tokenizer()) {
            (Some(stream), Ok(tokenizer)) if !ended => {
                let piece = stream.push(tokenizer, token);
                if let Some(budget) = &mut self.budget {
                    budget.advance(token, &piece, stream, tokenizer);
                }
                piece
            }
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
            piece.call_fragments.extend(rest.call_fragments);
        }
        let Piece { text, reasoning, calls, call_fragments, stop } = piece;
        events.push(Event::Token {
            request,
            token,
            text,
            reasoning,
            calls,
            call_fragments,
            logprob,
            logprobs,
        });
        Ok(reason.map(|reason| Ending { reason, stop }))
    }
}
