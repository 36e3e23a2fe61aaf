//! Finds out in which shapes a template wants the assistant's past turns.

use std::borrow::Cow;

use super::tool_support;
use crate::text::{Chat, Message};

const THOUGHT: &str = "Wick";

/// By default, the usual ones.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Conventions {
    /// It fails on a turn without `reasoning_content`, though that may be empty.
    pub needs_reasoning: bool,
    /// Reasoning is a part of the content.
    pub has_thinking_parts: bool,
    pub has_arguments_as_text: bool,
    /// It shows calls only in a turn whose content is null.
    pub has_calls_apart: bool,
}

impl Conventions {
    pub fn probe(render: impl Fn(Self, &Chat) -> Option<String>) -> Self {
        let answered = |reasoning: &str| {
            let answer = Message { reasoning: reasoning.into(), ..Message::assistant("Yes") };
            Chat { add_generation_prompt: false, ..Chat::new(vec![Message::user("Hi"), answer]) }
        };
        // The first of `options` with which the prompt holds `word`, or else the first.
        let choose = |options: &[Self], chat: Chat, word: &str| {
            let shows = |option: &&Self| render(**option, &chat).is_some_and(|prompt| prompt.contains(word));
            *options.iter().find(shows).unwrap_or(&options[0])
        };
        let usual = Self::default();
        let found = choose(&[usual, Self { needs_reasoning: true, ..usual }], answered(""), "Yes");
        let with_parts = Self { has_thinking_parts: true, ..found };
        // A template that expects a text prints the list of parts itself, keys and all.
        let quotes =
            |prompt: String| ['\'', '"'].iter().any(|quote| prompt.contains(&format!("{quote}{THOUGHT}")));
        let prints_parts = render(with_parts, &answered(THOUGHT)).is_some_and(quotes);
        let found =
            if prints_parts { found } else { choose(&[found, with_parts], answered(THOUGHT), THOUGHT) };
        let options = [(false, false), (true, false), (false, true), (true, true)].map(
            |(has_arguments_as_text, has_calls_apart)| Self {
                has_arguments_as_text,
                has_calls_apart,
                ..found
            },
        );
        choose(&options, tool_support::conversation(1, ""), tool_support::ARGUMENTS[0])
    }

    /// `messages`, with text beside calls in a turn of its own where that is needed.
    pub fn turns(self, messages: &[Message]) -> impl Iterator<Item = Cow<'_, Message>> {
        messages.iter().flat_map(move |message| {
            if !self.has_calls_apart || message.tool_calls.is_empty() || message.content.is_empty() {
                return vec![Cow::Borrowed(message)];
            }
            let calls = Message { tool_calls: message.tool_calls.clone(), ..Message::assistant("") };
            vec![Cow::Owned(Message { tool_calls: vec![], ..message.clone() }), Cow::Owned(calls)]
        })
    }
}
