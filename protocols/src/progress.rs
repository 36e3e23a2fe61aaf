//! From the engine's events to what a reply grows by.

use sconce::Event;
use web_time::Instant;

use crate::error::Result;
use crate::reply::{Ending, PromptProgress, Scored, Token};

pub enum Progress {
    Prompt(PromptProgress),
    PromptToken(Scored),
    Token(Token),
    Embedding(Vec<f32>),
    Score(f32),
    Finished(Ending),
}

/// Times one sequence.
pub struct Stopwatch {
    pub accepted: Instant,
    pub first_token: Option<Instant>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { accepted: Instant::now(), first_token: None }
    }

    /// What an event of its sequence means.
    pub fn progress(&mut self, event: Event) -> Option<Result<Progress>> {
        Some(Ok(match event {
            Event::Token { token, text, reasoning, calls, call_fragments, logprob, logprobs, .. } => {
                self.first_token.get_or_insert_with(Instant::now);
                Progress::Token(Token {
                    scored: Scored { id: token, logprob, top: logprobs.into() },
                    text,
                    reasoning,
                    calls,
                    call_fragments,
                    elapsed: self.accepted.elapsed(),
                })
            }
            Event::PromptProgress { cached, read, .. } => {
                let elapsed = if read > cached { self.accepted.elapsed() } else { Default::default() };
                Progress::Prompt(PromptProgress { cached, read, elapsed })
            }
            Event::PromptToken { token, logprob, logprobs, .. } => {
                Progress::PromptToken(Scored { id: token, logprob, top: logprobs.into() })
            }
            Event::Embedding { vector, .. } => Progress::Embedding(vector),
            Event::Score { score, .. } => Progress::Score(score),
            Event::Finished { reason, stop, cached_tokens, .. } => {
                let first_token = self.first_token.unwrap_or_else(Instant::now);
                let prompt_time = first_token - self.accepted;
                let reply_time = first_token.elapsed();
                Progress::Finished(Ending { reason, stop, cached_tokens, prompt_time, reply_time })
            }
            Event::Failed { error, .. } => return Some(Err(error.into())),
            _ => return None,
        }))
    }
}
