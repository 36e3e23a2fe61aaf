//! What comes back from an engine.

use crate::error::Error;
use crate::text::ToolCall;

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
        /// The content that is now certain: whole characters, and no part of a stop string or a marker.
        text: String,
        /// Likewise, the reasoning. It comes before `text`.
        reasoning: String,
        /// The tool calls that it completes.
        calls: Vec<ToolCall>,
        /// The calls as they are written: each holds the next part of its arguments, and a new id starts a new call.
        /// One that turns out malformed or is cut short never reaches `calls`, and comes as `text` too.
        call_fragments: Vec<ToolCall>,
        /// The natural logarithm of its probability, before any sampling option.
        logprob: f32,
        /// The model's most likely tokens here, best first, before any sampling option.
        logprobs: Vec<Logprob>,
    },
    /// How far the prompt has been read, with [`crate::Request::prompt_progress`].
    #[non_exhaustive]
    PromptProgress {
        /// Whose prompt it is.
        request: RequestId,
        /// The tokens that were found in the cache.
        cached: usize,
        /// Those, and the ones computed so far.
        read: usize,
    },
    /// A token of the prompt, from the second on, with [`crate::Request::prompt_logprobs`].
    #[non_exhaustive]
    PromptToken {
        /// Whose token it is.
        request: RequestId,
        /// Its id.
        token: u32,
        /// The natural logarithm of its probability.
        logprob: f32,
        /// The model's most likely tokens here, best first.
        logprobs: Vec<Logprob>,
    },
    /// The answer to [`crate::Request::embedding`], or to one of [`crate::Model::embedding_requests`].
    #[non_exhaustive]
    Embedding {
        /// Whose embedding it is.
        request: RequestId,
        /// Of length 1. With [`crate::Pooling::None`], each token has such an event, and its vector is not scaled.
        vector: Vec<f32>,
    },
    /// The answer to one of [`crate::Model::rerank_requests`].
    #[non_exhaustive]
    Score {
        /// Whose score it is.
        request: RequestId,
        /// Higher for a document that answers the query better. Its scale is the model's.
        score: f32,
    },
    /// The reply is complete.
    #[non_exhaustive]
    Finished {
        /// Whose reply it is.
        request: RequestId,
        /// Why it ended.
        reason: FinishReason,
        /// The stop string that ended it.
        stop: Option<String>,
        /// How many of the prompt's tokens were not computed again.
        cached_tokens: usize,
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

impl Event {
    /// Whose event it is.
    pub fn request(&self) -> RequestId {
        match *self {
            Self::Token { request, .. }
            | Self::PromptProgress { request, .. }
            | Self::PromptToken { request, .. }
            | Self::Embedding { request, .. }
            | Self::Score { request, .. }
            | Self::Finished { request, .. }
            | Self::Failed { request, .. } => request,
        }
    }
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
    /// It reached [`crate::Request::max_tokens`].
    Length,
    /// The prompt and the reply fill the context.
    ContextFull,
}

/// What an engine is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineStats {
    /// Requests that hold pages.
    pub running: usize,
    /// Requests that wait for their turn, or are paused.
    pub waiting: usize,
    /// KV pages on the devices, of 32 tokens each.
    pub pages: usize,
    /// Those that running requests hold. The others are empty, or keep prefixes until they are needed.
    pub pages_in_use: usize,
    /// How much of [`crate::EngineOptions::cache_bytes`] is in use.
    pub cached_bytes: u64,
    /// How often a request has been paused for lack of pages.
    pub preemptions: u64,
    /// Drafted tokens that were checked.
    pub drafted: u64,
    /// Those of them that were right.
    pub accepted: u64,
    /// Tokens that a GPU picked itself, so as to start on them early. See [`crate::EngineOptions::overlap`].
    pub picked: u64,
    /// Those of them that the sampler did not choose, whose work was thrown away.
    pub wrong_picks: u64,
}
