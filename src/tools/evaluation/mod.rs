//! Running a model over a long text, to score it or to learn which of its weights matter.

mod calibration;
mod logits_file;
mod perplexity;

pub use self::calibration::Calibration;
pub use self::perplexity::{Baseline, Divergence, Perplexity};
use crate::engine::runner::Runner;
use crate::error::{Result, ensure};
use crate::{EngineOptions, Model, Runtime};

/// The logits that one step may give.
const LOGITS_BYTES: usize = 64 << 20;

/// A text's tokens in chunks of one length, each of which is run by itself, as in llama.cpp.
#[derive(Debug, Clone)]
pub struct Corpus {
    tokens: Vec<u32>,
    chunk_tokens: usize,
}

impl Corpus {
    /// Tokens after the last whole chunk are dropped.
    pub fn new(mut tokens: Vec<u32>, chunk_tokens: usize) -> Result<Self> {
        ensure!(
            chunk_tokens >= 4,
            InvalidRequest[Context],
            "a chunk of {chunk_tokens} tokens is too short. Use a context of 4 or more"
        );
        ensure!(
            tokens.len() >= chunk_tokens,
            InvalidRequest[Context],
            "the text has {} tokens, fewer than one chunk of {chunk_tokens}. Give a longer text, or a smaller context",
            tokens.len()
        );
        tokens.truncate(tokens.len() / chunk_tokens * chunk_tokens);
        Ok(Self { tokens, chunk_tokens })
    }

    /// Keeps only the first `chunks`, but at least one.
    pub fn truncate(&mut self, chunks: usize) {
        self.tokens.truncate(chunks.max(1).saturating_mul(self.chunk_tokens));
    }

    /// How many chunks there are.
    pub fn chunks(&self) -> usize {
        self.tokens.len() / self.chunk_tokens
    }

    /// The length of each.
    pub fn chunk_tokens(&self) -> usize {
        self.chunk_tokens
    }

    /// A chunk as the model reads it: where a text must start with a token, that takes the place of the first.
    fn chunk(&self, index: usize, model: &Model) -> Vec<u32> {
        let mut chunk = self.tokens[index * self.chunk_tokens..][..self.chunk_tokens].to_vec();
        chunk[0] = model.tokenizer().ok().and_then(|tokenizer| tokenizer.opening()).unwrap_or(chunk[0]);
        chunk
    }

    /// The model on its device, with room for one chunk.
    async fn load(&self, model: &Model, options: &EngineOptions) -> Result<Runner<()>> {
        let vocabulary = model.network().vocabulary;
        if let Some(token) = self.tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(crate::error::error!(
                InvalidRequest,
                "token {token} is not in the model's vocabulary. Use ids below {vocabulary}"
            ));
        }
        let most = EngineOptions { context: Some(self.chunk_tokens), ..options.clone() }.context_for(model);
        ensure!(
            self.chunk_tokens <= most,
            InvalidRequest[Context],
            "a chunk of {} tokens is more than this model reads at once. Use a context of {most} or less",
            self.chunk_tokens
        );
        let options = EngineOptions {
            context: Some(self.chunk_tokens),
            growing: false,
            sequences: 1,
            pool_tokens: None,
            cache_bytes: 0,
            overlap: false,
            scored_tokens: (LOGITS_BYTES / (4 * vocabulary)).min(self.chunk_tokens / 2),
            ..options.clone()
        };
        Runner::load(&Runtime::new(), model, &options).await
    }
}
