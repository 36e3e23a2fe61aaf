//! Ends a reply's reasoning once it has had its tokens.

use std::collections::VecDeque;

use crate::text::{Piece, ReplyStream, Tokenizer};

pub(super) struct ReasoningBudget {
    left: usize,
    /// What the model is made to write next.
    forced: VecDeque<u32>,
    has_forced: bool,
    was_reasoning: bool,
    has_answered: bool,
}

impl ReasoningBudget {
    /// `stream` has read nothing yet.
    pub fn new(tokens: usize, stream: &ReplyStream, tokenizer: &Tokenizer) -> Self {
        let mut budget = Self {
            left: tokens,
            forced: VecDeque::new(),
            has_forced: false,
            was_reasoning: false,
            has_answered: false,
        };
        budget.update(stream, tokenizer);
        budget
    }

    pub fn forced(&self) -> Option<u32> {
        self.forced.front().copied()
    }

    /// Whether one of the next so many tokens may be forced, whose logit the model may rank anywhere.
    pub fn may_force_within(&self, tokens: usize) -> bool {
        !self.has_answered && self.left < tokens
    }

    /// `stream` has just made `piece` of `token`.
    pub fn advance(&mut self, token: u32, piece: &Piece, stream: &ReplyStream, tokenizer: &Tokenizer) {
        // A grammar has the last word.
        if self.forced.pop_front() != Some(token) {
            self.forced.clear();
        }
        self.left = self.left.saturating_sub(usize::from(self.was_reasoning));
        let has_output = !piece.text.is_empty() || !piece.call_fragments.is_empty();
        self.has_answered |=
            has_output && !self.was_reasoning && !stream.is_reasoning() && self.forced.is_empty();
        self.update(stream, tokenizer);
    }

    fn update(&mut self, stream: &ReplyStream, tokenizer: &Tokenizer) {
        self.was_reasoning = stream.is_reasoning();
        if self.was_reasoning && self.may_force_within(1) && self.forced.is_empty() {
            self.forced = stream.end_of_reasoning(tokenizer, self.has_forced).into();
            self.has_forced = true;
        }
    }
}
