//! Turns a conversation into a prompt with the model's own chat template.

use std::sync::OnceLock;

use minijinja::{Environment, Value};
use serde_json::Value as Json;

use super::{Tokenizer, jinja, side_files};
use crate::error::{Result, ensure, error};
use crate::format::{Checkpoint, Dialect};

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or another role that the model's template knows.
    pub role: String,
    /// What they say. It is always read as plain text, even where it spells a control token.
    pub content: String,
}

impl Message {
    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system".to_owned(), content: content.into() }
    }

    /// A turn of the user's.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user".to_owned(), content: content.into() }
    }

    /// An earlier reply of the model's.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant".to_owned(), content: content.into() }
    }
}

pub(crate) struct ChatTemplate {
    /// A fault here must not stop raw prompts, so it waits until the template is used.
    source: Result<String>,
    compiled: OnceLock<Result<Environment<'static>>>,
    /// Variables such as `bos_token`.
    token_names: Vec<(&'static str, String)>,
}

impl ChatTemplate {
    /// `None` if the model has no template.
    pub fn from_checkpoint(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let source = match checkpoint.dialect {
            Dialect::Gguf => {
                checkpoint.metadata.get::<&str>("tokenizer.chat_template")?.map(|text| Ok(text.to_owned()))
            }
            Dialect::HuggingFace => folder_source(checkpoint).transpose(),
        };
        let source = source.filter(|source| !source.as_ref().is_ok_and(|text| text.is_empty()));
        Ok(source.map(|source| Self::new(source, tokenizer)))
    }

    pub(super) fn new(source: Result<String>, tokenizer: &Tokenizer) -> Self {
        let token_names = [("bos_token", tokenizer.bos()), ("eos_token", tokenizer.eos)]
            .into_iter()
            .filter_map(|(name, id)| Some((name, tokenizer.vocabulary.get(id?)?.0.to_owned())))
            .collect();
        Self { source, compiled: OnceLock::new(), token_names }
    }

    /// The prompt that asks for the assistant's next turn.
    pub fn encode(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Vec<u32>> {
        ensure!(!messages.is_empty(), InvalidRequest, "the conversation is empty. Give at least one message");
        // A template may move or change a message, so whatever spells a control token in one carries a
        // mark through the rendering. Ordinary messages reach the template untouched.
        let mark = self.unused_character(messages)?;
        let marked = |text: &str| tokenizer.added.mark_controls(text, mark);
        let messages = messages.iter().map(|Message { role, content }| {
            Value::from_pairs([("role", marked(role)), ("content", marked(content))])
        });
        let rendered = self.render(messages.collect())?;

        let mut text = String::with_capacity(rendered.len());
        let mut marks = Vec::new();
        for part in rendered.split(mark) {
            text.push_str(part);
            marks.push(text.len());
        }
        marks.pop();
        let ids = tokenizer.encode_where(&text, |offset| marks.binary_search(&offset).is_err())?;
        Ok(tokenizer.with_bos(ids))
    }

    fn render(&self, messages: Value) -> Result<String> {
        let compile = || jinja::compile(self.source.as_ref().map_err(Clone::clone)?);
        let environment = self.compiled.get_or_init(compile).as_ref().map_err(Clone::clone)?;
        let variables = [
            ("messages", messages),
            ("add_generation_prompt", true.into()),
            ("tools", ().into()),
            ("documents", ().into()),
        ];
        let token_names = self.token_names.iter().map(|(name, text)| (*name, Value::from(text.as_str())));
        jinja::render(environment, Value::from_pairs(variables.into_iter().chain(token_names)))
    }

    fn unused_character(&self, messages: &[Message]) -> Result<char> {
        const PRIVATE_USE: std::ops::RangeInclusive<char> = '\u{F0000}'..='\u{10FFFD}';
        let texts = messages.iter().flat_map(|message| [&message.role, &message.content]).chain(&self.source);
        let used: std::collections::HashSet<char> =
            texts.flat_map(|text| text.chars()).filter(|letter| PRIVATE_USE.contains(letter)).collect();
        PRIVATE_USE.into_iter().find(|letter| !used.contains(letter)).ok_or_else(|| {
            error!(InvalidRequest, "the messages hold every private-use character of Unicode. Remove one")
        })
    }
}

fn folder_source(checkpoint: &Checkpoint) -> Result<Option<String>> {
    if let Some(source) = side_files::parse(checkpoint, "chat_template.jinja", |text| Ok(text.to_owned()))? {
        return Ok(Some(source));
    }
    for file in ["tokenizer_config.json", "chat_template.json"] {
        let settings = side_files::json(checkpoint, file)?;
        let source = match &settings["chat_template"] {
            Json::Null => continue,
            Json::Array(named) => {
                named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"])
            }
            Json::Object(named) => named.get("default"),
            single => Some(single),
        };
        return source.and_then(Json::as_str).map(|text| Some(text.to_owned())).ok_or_else(|| {
            error!(
                InvalidModel,
                "{file} has no chat template named `default`. Save one as chat_template.jinja, or pass `--raw`"
            )
        });
    }
    Ok(None)
}
