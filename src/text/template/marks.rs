//! Keeps what users and tools wrote from becoming control tokens.
//!
//! A template may move or change a text, so whatever spells a control token in one carries a mark through
//! the rendering. Ordinary texts reach the template untouched.

use std::collections::HashSet;
use std::ops::{Range, RangeInclusive};

use minijinja::{State, Value};
use serde_json::Value as Json;

use super::images::Labels;
use crate::Image;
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
    /// And one for the [labels](super::images::Labels) of images.
    pub sign: char,
}

#[derive(Default)]
pub(crate) struct Prompt {
    pub text: String,
    /// Offsets within what only looks like a control token, ascending.
    marks: Vec<usize>,
    /// Each with where its marker is in the text.
    images: Vec<(Range<usize>, Image)>,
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
        let (Some(mark), Some(tag), Some(sign)) = (unused.next(), unused.next(), unused.next()) else {
            return Err(error!(
                InvalidRequest,
                "the messages hold every private-use character of Unicode. Remove three"
            ));
        };
        Ok(Self { tokenizer, mark, tag, sign })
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

    pub fn unmark(&self, marked: &str, labels: &Labels) -> Result<Prompt> {
        let mut prompt = Prompt::default();
        let mut images = labels.in_order(marked)?.into_iter();
        for text in marked.split(self.sign).step_by(2) {
            for part in text.split(self.mark) {
                prompt.text.push_str(part);
                prompt.marks.push(prompt.text.len());
            }
            prompt.marks.pop();
            if let Some((image, marker)) = images.next().zip(labels.marker) {
                let start = prompt.text.len();
                prompt.text.push_str(marker.token);
                prompt.images.push((start..prompt.text.len(), image));
            }
        }
        Ok(prompt)
    }
}

impl Prompt {
    pub fn encode(&self, tokenizer: &Tokenizer, context: Option<usize>) -> Result<Vec<u32>> {
        Ok(tokenizer.with_bos(self.encode_without_bos(tokenizer, context)?))
    }

    pub fn encode_without_bos(&self, tokenizer: &Tokenizer, context: Option<usize>) -> Result<Vec<u32>> {
        tokenizer.encode_where(&self.text, context, |_, offset| self.marks.binary_search(&offset).is_err())
    }

    pub fn images(&self) -> &[(Range<usize>, Image)] {
        &self.images
    }

    /// Adds a part of another prompt's text.
    pub fn append(&mut self, other: &Self, part: Range<usize>) {
        let marks = other.marks.iter().filter(|mark| part.contains(mark));
        self.marks.extend(marks.map(|mark| self.text.len() + mark - part.start));
        self.text.push_str(&other.text[part]);
    }
}
