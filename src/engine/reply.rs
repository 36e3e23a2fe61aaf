//! One reply's way from logits to events.

use super::prediction::Prediction;
use super::sampler::Sampler;
use super::{Event, FinishReason, Model, Request, RequestId, Ticket};
use crate::error::{Result, error};
use crate::random;
use crate::text::{Grammar, Mask, Piece, ReplyStream};

pub(super) struct Reply {
    id: RequestId,
    pub sampler: Sampler,
    /// Absent where the model has no tokenizer.
    stream: Option<ReplyStream>,
    grammar: Option<Grammar>,
    /// What the grammar allows next.
    mask: Result<Option<Mask>>,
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
        let (mut stream, mut grammar) = (None, None);
        if model.tokenizer().is_ok() || request.constraint.is_some() {
            let (tokenizer, vocabulary) = (model.tokenizer()?, model.network().vocabulary);
            // Calls in other turns and choices of the same seed must get other ids.
            let call_seed = random::draw(random::draw(ticket.seed, request.choice), prompt.len() as u64);
            stream = Some(ReplyStream::new(tokenizer, prompt, &request.stop, &format, call_seed));
            grammar = Grammar::new(
                tokenizer,
                vocabulary,
                model.end_tokens(),
                &format,
                request.constraint.as_ref(),
            )?;
        }
        Ok(Self {
            id: ticket.id,
            sampler: Sampler::new(request.sampling.clone(), ticket.seed, request.choice),
            stream,
            // Nothing can follow the end of a grammar.
            ignore_eos: ignore_eos && grammar.is_none(),
            grammar,
            mask: Ok(None),
            longest: prompt.len().saturating_add(request.max_tokens.unwrap_or(usize::MAX)),
            context,
            logprobs,
        })
    }

    /// Gives how many of the best tokens it needs at `position`.
    pub fn prepare(&mut self, model: &Model, history: &[u32], position: usize) -> usize {
        if position + 1 < history.len() {
            return usize::MAX;
        }
        // What a drafted position needs is known only once those before it are accepted.
        if position >= history.len() {
            return if self.grammar.is_some() || self.sampler.reads_history() { usize::MAX } else { 0 };
        }
        self.sampler.prepare(history, |token| model.spell(token));
        self.mask = self.grammar.as_mut().map_or(Ok(None), Grammar::allowed);
        self.candidates_needed().max(self.logprobs)
    }

    /// How many more tokens it may get.
    pub fn room(&self, history: &[u32]) -> usize {
        self.longest.min(self.context) - history.len()
    }

    fn candidates_needed(&self) -> usize {
        if matches!(self.mask, Ok(Some(_))) { usize::MAX } else { self.sampler.candidates_needed() }
    }

    fn choose(&mut self, prediction: Prediction<'_>) -> Result<u32> {
        let mut candidates = prediction.candidates(self.candidates_needed());
        if let Some(mask) = self.mask.as_ref().map_err(Clone::clone)? {
            candidates.retain(|&(token, _)| mask.allows(token));
        }
        let token = self.sampler.choose(candidates).ok_or_else(|| {
            error!(InvalidRequest, "the logit bias bans every token that could come next. Ban fewer")
        })?;
        self.grammar.as_mut().map_or(Ok(()), |grammar| grammar.accept(token))?;
        Ok(token)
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
        if let Some(rest) = self.stream.as_mut().filter(|_| reason.is_some()).map(ReplyStream::finish) {
            piece.reasoning += &rest.reasoning;
            piece.text += &rest.text;
            piece.calls.extend(rest.calls);
        }
        let (Piece { text, reasoning, calls, stop }, logprob) = (piece, prediction.logprob(token));
        events.push(Event::Token { request, token, text, reasoning, calls, logprob, logprobs });
        Ok(reason.map(|reason| Ending { reason, stop }))
    }
}
