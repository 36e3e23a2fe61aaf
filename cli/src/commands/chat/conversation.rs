//! The messages so far, and how many of them still fit the context.

use anyhow::Result;
use sconce::{Message, Request};

use crate::output;

#[derive(Clone)]
pub struct Conversation {
    pub system: Option<String>,
    messages: Vec<Message>,
    /// So many of the oldest messages are hidden from the model. They are still saved.
    forgotten: usize,
}

impl Conversation {
    pub fn new(system: Option<String>) -> Self {
        Self { system, messages: Vec::new(), forgotten: 0 }
    }

    pub fn from_messages(mut messages: Vec<Message>) -> Self {
        let has_system = messages.first().is_some_and(|first| first.role == "system");
        let system = has_system.then(|| messages.remove(0).content);
        Self { system, messages, forgotten: 0 }
    }

    pub fn all(&self) -> Vec<Message> {
        self.since(0)
    }

    fn since(&self, first: usize) -> Vec<Message> {
        self.system.iter().map(Message::system).chain(self.messages[first..].iter().cloned()).collect()
    }

    /// It replaces a message that got no reply, as many templates refuse two in a row.
    pub fn ask(&mut self, question: Message) {
        self.messages.pop_if(|last| last.role == "user");
        self.messages.push(question);
    }

    /// For a model whose context may be longer.
    pub fn recall_all(&mut self) {
        self.forgotten = 0;
    }

    pub fn add_reply(&mut self, reply: Message) {
        self.messages.push(reply);
    }

    /// Whether there is a message to answer again.
    pub fn withdraw_reply(&mut self) -> bool {
        self.messages.pop_if(|last| last.role == "assistant");
        !self.messages.is_empty()
    }

    /// The request for the next reply. If that would have too little room, the oldest turns are forgotten.
    pub fn fit(
        &mut self,
        context: usize,
        request: impl Fn(Vec<Message>) -> Result<Request>,
    ) -> Result<Request> {
        let whole = request(self.since(self.forgotten))?;
        let room = whole.max_tokens.unwrap_or(usize::MAX).min(context / 4).max(1);
        let later_turns: Vec<usize> = (self.forgotten + 1..self.messages.len())
            .filter(|&index| self.messages[index].role == "user")
            .collect();
        if whole.prompt_tokens().len() + room <= context || later_turns.is_empty() {
            return Ok(whole);
        }
        // Forgetting makes the model read the rest again, so free enough for several turns.
        let is_too_long = |&first: &usize| {
            request(self.since(first)).is_ok_and(|kept| kept.prompt_tokens().len() > context / 2)
        };
        let skipped = later_turns.partition_point(is_too_long).min(later_turns.len() - 1);
        self.forgotten = later_turns[skipped];
        let shortened = request(self.since(self.forgotten))?;
        if shortened.prompt_tokens().len() < context {
            let turns =
                if skipped == 0 { "turn is".to_owned() } else { format!("{} turns are", skipped + 1) };
            output::note(format_args!(
                "the context of {context} tokens is full (-c), so the oldest {turns} dropped"
            ));
        }
        Ok(shortened)
    }
}
