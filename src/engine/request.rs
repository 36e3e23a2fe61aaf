//! What is asked of an engine, and what comes back.

use super::{EngineOptions, Model, Sampling};
use crate::error::{Error, Result, ensure, error};
use crate::text::{Constraint, ReplyFormat};

/// A prompt to continue.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// Token ids, from [`crate::Model::encode_chat`] or [`crate::Tokenizer::encode`].
    pub prompt: Vec<u32>,
    /// By default, the reply runs until the model ends it or the context is full.
    pub max_tokens: Option<usize>,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// By default, a fresh one, which [`Ticket::seed`] reports.
    pub seed: Option<u64>,
    /// Texts that end the reply, and are left out of it.
    pub stop: Vec<String>,
    /// Treats end-of-generation tokens like any other.
    pub ignore_eos: bool,
    /// How many of the most likely tokens to report with each.
    pub logprobs: usize,
    /// A shape that the reply's content must have.
    pub constraint: Option<Constraint>,
    pub(crate) format: ReplyFormat,
}

impl Request {
    /// A request with the default options.
    pub fn new(prompt: Vec<u32>) -> Self {
        Self { prompt, ..Self::default() }
    }

    /// Gives the error that an engine with these options would, without loading any weights.
    pub fn check(&self, model: &Model, options: &EngineOptions) -> Result<()> {
        self.check_within(model, options.capacity(model)?.context)
    }

    pub(super) fn check_within(&self, model: &Model, context: usize) -> Result<()> {
        let (prompt, vocabulary) = (&self.prompt, model.network().vocabulary);
        self.sampling.validate()?;
        ensure!(
            !prompt.is_empty(),
            InvalidRequest,
            "the prompt is empty. Give the model something to continue"
        );
        ensure!(
            prompt.len() < context,
            ContextOverflow,
            "the prompt has {} tokens, which leaves no room for a reply in a context of {context} (the model was \
             trained for {}). Shorten the prompt, or raise the context (-c)",
            prompt.len(),
            model.context_length()
        );
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(error!(
                InvalidRequest,
                "token {token} is not in this model's vocabulary. Use ids below {vocabulary}"
            ));
        }
        if !self.stop.is_empty() {
            model.tokenizer()?;
        }
        Ok(())
    }
}

/// Tells one engine's requests apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestId(pub(super) u64);

/// The receipt for a request.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Ticket {
    /// The request, as its events name it.
    pub id: RequestId,
    /// The seed that repeats its reply.
    pub seed: u64,
}

/// Something that happened to a request. Its last event is `Finished` or `Failed`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// A token was chosen. The one that ends the reply is reported too.
    #[non_exhaustive]
    Token {
        /// Whose token it is.
        request: RequestId,
        /// Its id.
        token: u32,
        /// The text that is now certain: whole characters, and no part of a stop string.
        text: String,
        /// The model's most likely tokens here, best first, before any sampling option.
        logprobs: Vec<Logprob>,
    },
    /// The reply is complete.
    #[non_exhaustive]
    Finished {
        /// Whose reply it is.
        request: RequestId,
        /// Why it ended.
        reason: FinishReason,
    },
    /// This request cannot go on. Others are unharmed.
    #[non_exhaustive]
    Failed {
        /// Which request.
        request: RequestId,
        /// Why.
        error: Error,
    },
}

/// A token and the natural logarithm of its probability.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// The token's id.
    pub token: u32,
    /// At most 0.
    pub logprob: f32,
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended it, or a stop string did.
    Stop,
    /// It reached [`Request::max_tokens`].
    Length,
    /// The prompt and the reply fill the context.
    ContextFull,
}
