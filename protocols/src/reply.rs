//! One sequence's reply, so far.

use std::sync::Arc;
use std::time::Duration;

use sconce::{FinishReason, Logprob, ToolCall};
use serde_json::{Value, json};

use crate::progress::Progress;

/// A token, with the model's opinion of it and of its rivals.
#[derive(Clone)]
pub struct Scored {
    pub id: u32,
    pub logprob: f32,
    pub top: Arc<[Logprob]>,
}

/// A generated token, and what became certain with it.
pub struct Token {
    pub scored: Scored,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub call_fragments: Vec<ToolCall>,
    /// Since the engine took the request.
    pub elapsed: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct PromptProgress {
    pub cached: usize,
    pub read: usize,
    pub elapsed: Duration,
}

pub struct Ending {
    pub reason: FinishReason,
    pub stop: Option<String>,
    pub cached_tokens: usize,
    /// Until the first token, any wait in the queue included.
    pub prompt_time: Duration,
    pub reply_time: Duration,
}

#[derive(Default)]
pub struct Reply {
    pub prompt_tokens: usize,
    pub seed: u64,
    /// If they were asked for: the prompt's tokens after the first.
    pub scored_prompt: Vec<Scored>,
    pub tokens: Vec<Token>,
    /// One, or without pooling one for each token.
    pub embeddings: Vec<Vec<f32>>,
    pub score: f32,
    /// Only if it was asked for.
    prompt: PromptProgress,
    ending: Option<Ending>,
}

impl Reply {
    pub fn new(prompt_tokens: usize) -> Self {
        Self { prompt_tokens, ..Self::default() }
    }

    pub fn add(&mut self, progress: Progress) {
        match progress {
            Progress::Prompt(prompt) => self.prompt = prompt,
            Progress::PromptToken(scored) => self.scored_prompt.push(scored),
            Progress::Token(token) => self.tokens.push(token),
            Progress::Embedding(vector) => self.embeddings.push(vector),
            Progress::Score(score) => self.score = score,
            Progress::Finished(ending) => self.ending = Some(ending),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether a limit ended it, rather than the model or a stop string.
    pub fn is_cut_short(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.reason != FinishReason::Stop)
    }

    pub fn filled_context(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.reason == FinishReason::ContextFull)
    }

    pub fn stop_string(&self) -> Option<&str> {
        self.ending.as_ref()?.stop.as_deref()
    }

    pub fn cached_tokens(&self) -> usize {
        self.ending.as_ref().map_or(self.prompt.cached, |ending| ending.cached_tokens)
    }

    pub fn text(&self) -> String {
        self.tokens.iter().map(|token| token.text.as_str()).collect()
    }

    pub fn reasoning(&self) -> String {
        self.tokens.iter().map(|token| token.reasoning.as_str()).collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.tokens.iter().flat_map(|token| &token.calls)
    }

    /// Of the prompt and of the reply, so far.
    pub fn times(&self) -> [Duration; 2] {
        match (&self.ending, self.tokens.first().zip(self.tokens.last())) {
            (Some(ending), _) => [ending.prompt_time, ending.reply_time],
            (None, Some((first, last))) => [first.elapsed, last.elapsed - first.elapsed],
            (None, None) => [self.prompt.elapsed, Duration::ZERO],
        }
    }

    /// In llama-server's names.
    pub fn prompt_progress(&self) -> Value {
        let PromptProgress { cached, read, elapsed } = self.prompt;
        json!({ "total": self.prompt_tokens, "cache": cached, "processed": read, "time_ms": elapsed.as_millis() })
    }

    /// In llama-server's names.
    pub fn timings(&self) -> Value {
        let ratio = |over: f64, under: f64| if over > 0.0 && under > 0.0 { over / under } else { 0.0 };
        let [prompt_ms, reply_ms] = self.times().map(|time| time.as_secs_f64() * 1e3);
        let is_reading = self.tokens.is_empty() && !self.is_finished();
        let read = if is_reading { self.prompt.read } else { self.prompt_tokens };
        let computed = read.saturating_sub(self.cached_tokens());
        // The first token comes with the prompt.
        let decoded = self.tokens.len().saturating_sub(1) as f64;
        json!({
            "cache_n": self.cached_tokens(),
            "prompt_n": computed,
            "prompt_ms": prompt_ms,
            "prompt_per_token_ms": ratio(prompt_ms, computed as f64),
            "prompt_per_second": ratio(computed as f64 * 1e3, prompt_ms),
            "predicted_n": self.tokens.len(),
            "predicted_ms": reply_ms,
            "predicted_per_token_ms": ratio(reply_ms, decoded),
            "predicted_per_second": ratio(decoded * 1e3, reply_ms),
        })
    }
}

/// Counts of tokens.
pub struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
    pub reasoning: usize,
}

impl Usage {
    /// A prompt counts once, however many `choices` continue it.
    pub fn of(replies: &[Reply], choices: usize) -> Self {
        let firsts = || replies.iter().step_by(choices);
        let tokens = || replies.iter().flat_map(|reply| &reply.tokens);
        Self {
            prompt: firsts().map(|reply| reply.prompt_tokens).sum(),
            cached: firsts().map(Reply::cached_tokens).sum(),
            generated: tokens().count(),
            reasoning: tokens().filter(|token| !token.reasoning.is_empty()).count(),
        }
    }

    pub fn to_openai(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt,
            "completion_tokens": self.generated,
            "total_tokens": self.prompt + self.generated,
            "prompt_tokens_details": { "cached_tokens": self.cached },
            "completion_tokens_details": { "reasoning_tokens": self.reasoning },
        })
    }
}
