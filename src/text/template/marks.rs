//! Keeps what users and tools wrote from becoming control tokens.
//!
//! A template may move or change a text, so whatever spells a control token in one carries a mark through
//! the rendering. Ordinary texts reach the template untouched.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use minijinja::{State, Value};
use serde_json::Value as Json;

use crate::error::{Result, error};
use crate::text::{Chat, Tokenizer};

/// Tells filters the mark. No template can spell this name.
pub(super) const MARK_VARIABLE: &str = "the mark";

const PRIVATE_USE: RangeInclusive<char> = '\u{F0000}'..='\u{10FFFD}';

/// The mark of the rendering in progress. A filter that escaped it would keep it from being found again.
pub(super) fn mark(state: &State<'_, '_>) -> Option<char> {
    state.lookup(MARK_VARIABLE)?.as_str()?.chars().next()
}

pub(super) struct Marker<'a> {
    pub tokenizer: &'a Tokenizer,
    pub mark: char,
    /// Another character that no text holds, for finding where the template puts one.
    pub tag: char,
}

pub(crate) struct Prompt {
    pub text: String,
    /// Offsets within what only looks like a control token, ascending.
    marks: Vec<usize>,
}

impl<'a> Marker<'a> {
    pub fn new(tokenizer: &'a Tokenizer, chat: &Chat, source: &str) -> Result<Self> {
        let mut used = HashSet::new();
        let mut note = |text: &str| used.extend(text.chars().filter(|letter| PRIVATE_USE.contains(letter)));
        note(source);
        chat.tools.iter().for_each(|tool| note(&tool.to_string()));
        note(&Json::Object(chat.variables.clone()).to_string());
        for message in &chat.messages {
            let texts = [&message.role, &message.content, &message.reasoning];
            texts.into_iter().chain(&message.name).chain(&message.tool_call_id).for_each(|text| note(text));
            for call in &message.tool_calls {
                let arguments = super::variables::arguments(call).unwrap_or_default().to_string();
                [&call.id, &call.name, &arguments].into_iter().for_each(|text| note(text));
            }
        }
        let mut unused = PRIVATE_USE.filter(|letter| !used.contains(letter));
        let (mark, tag) = unused.next().zip(unused.next()).ok_or_else(|| {
            error!(InvalidRequest, "the messages hold every private-use character of Unicode. Remove two")
        })?;
        Ok(Self { tokenizer, mark, tag })
    }

    pub fn value(&self, json: &Json) -> Value {
        let text = |text: &str| Value::from(self.tokenizer.added.mark_controls(text, self.mark));
        match json {
            Json::Null => ().into(),
            Json::Bool(flag) => (*flag).into(),
            Json::Number(number) => match number.as_i128() {
                Some(whole) => i64::try_from(whole).map_or(whole.into(), Value::from),
                None => number.as_f64().into(),
            },
            Json::String(string) => text(string),
            Json::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Json::Object(entries) => {
                Value::from_pairs(entries.iter().map(|(key, value)| (text(key), self.value(value))))
            }
        }
    }

    pub fn unmark(&self, marked: &str) -> Prompt {
        let mut prompt = Prompt { text: String::with_capacity(marked.len()), marks: Vec::new() };
        for part in marked.split(self.mark) {
            prompt.text.push_str(part);
            prompt.marks.push(prompt.text.len());
        }
        prompt.marks.pop();
        prompt
    }
}

impl Prompt {
    pub fn encode(&self, tokenizer: &Tokenizer, context: Option<usize>) -> Result<Vec<u32>> {
        let ids = tokenizer
            .encode_where(&self.text, context, |_, offset| self.marks.binary_search(&offset).is_err())?;
        Ok(tokenizer.with_bos(ids))
    }
}
