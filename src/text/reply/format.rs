//! What is known of a reply before its first token.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::pattern::Pattern;
use super::scan::MAX_WORD_BYTES;
use super::syntax::{CallSyntax, ReasoningSyntax, Syntax};
use crate::error::{Error, Result, error};
use crate::text::{Chat, Constraint, ToolChoice};

/// By default, plain text.
#[derive(Debug, Clone, Default)]
pub(crate) struct ReplyFormat {
    pub(in crate::text) syntax: Arc<Syntax>,
    pub(in crate::text) opening: Opening,
    pub(in crate::text) tools: Arc<[Tool]>,
    pub(in crate::text) choice: ToolChoice,
    pub(in crate::text) parallel_calls: bool,
    /// The content follows a constraint, so nothing within it is a marker.
    pub(super) is_constrained: bool,
    pub(super) reasoning: ReasoningFormat,
}

/// Where a reply's reasoning goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReasoningFormat {
    /// Apart from the content.
    #[default]
    Separate,
    /// Into the content, between `<think>` and `</think>`.
    Inline,
    /// To both places.
    Both,
}

/// By llama.cpp's names.
impl std::str::FromStr for ReasoningFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" | "deepseek" => Ok(Self::Separate),
            "none" => Ok(Self::Inline),
            "deepseek-legacy" => Ok(Self::Both),
            _ => Err(error!(
                InvalidRequest,
                "`{name}` is no format of reasoning. Use auto, deepseek, deepseek-legacy or none"
            )),
        }
    }
}

/// Where the prompt leaves off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::text) enum Opening {
    /// The model may begin with reasoning.
    Turn,
    /// Just after the marker that opens the reasoning.
    Reasoning,
    WithinReasoning,
    /// Just after the marker that closes it.
    AfterReasoning,
    /// After that and its white space.
    Answer,
    /// The content has begun.
    #[default]
    Content,
}

#[derive(Debug, Clone)]
pub(in crate::text) struct Tool {
    pub name: String,
    /// The JSON Schema of its arguments.
    pub parameters: Json,
    /// Its arguments are always held to all of the schema.
    pub is_strict: bool,
}

impl ReplyFormat {
    pub(in crate::text) fn new(syntax: Arc<Syntax>, chat: &Chat, prompt: &str) -> Result<Self> {
        let tools = chat.tools.iter().enumerate().map(Tool::read).collect::<Result<Arc<[Tool]>>>()?;
        match &chat.tool_choice {
            ToolChoice::Required if tools.is_empty() => {
                return Err(Error::in_field(
                    "tool_choice",
                    "requires a call, but there are no tools. Give some",
                ));
            }
            ToolChoice::Named(name) if !tools.iter().any(|tool| tool.name == *name) => {
                let problem = format!("names `{name}`, which is not among the tools. Name one of them");
                return Err(Error::in_field("tool_choice", problem));
            }
            ToolChoice::None => {}
            _ if !tools.is_empty() && syntax.calls.is_none() => {
                return Err(Error::in_field(
                    "tools",
                    "cannot be used, as the model's chat template does not show how a call is written in a way that \
                     Sconce can read back. Give a template that writes past calls, or use another model",
                )
                .with_remedies([crate::Remedy::ChatTemplate]));
            }
            _ => {}
        }
        Ok(Self {
            opening: Opening::find(&syntax, chat, prompt),
            syntax,
            tools,
            choice: chat.tool_choice.clone(),
            parallel_calls: chat.parallel_tool_calls,
            is_constrained: false,
            reasoning: ReasoningFormat::default(),
        })
    }

    /// For a [`super::ReplyStream`] whose reply has this constraint.
    pub fn under(self, constraint: Option<&Constraint>) -> Self {
        Self { is_constrained: constraint.is_some() && !self.must_call(), ..self }
    }

    pub fn with_reasoning(self, reasoning: ReasoningFormat) -> Self {
        Self { reasoning, ..self }
    }

    pub fn reasons(&self) -> bool {
        self.syntax.reasoning.as_ref().is_some_and(|reasoning| reasoning.is_expected)
            || self.syntax.is_harmony
    }

    /// The syntax of calls, if the reply may hold any.
    pub(in crate::text) fn calls(&self) -> Option<&CallSyntax> {
        self.syntax.calls.as_ref().filter(|_| !self.tools.is_empty() && self.choice != ToolChoice::None)
    }

    pub(in crate::text) fn must_call(&self) -> bool {
        matches!(self.choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    /// Whether the request asks something of calls that only a grammar can see to.
    pub(in crate::text) fn restricts_calls(&self) -> bool {
        let is_free = self.choice == ToolChoice::Auto
            && self.parallel_calls
            && !self.tools.iter().any(|tool| tool.is_strict);
        !self.tools.is_empty() && self.syntax.calls.is_some() && !is_free
    }

    pub(super) fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.name == name)
    }

    pub(super) fn reasoning_syntax(&self) -> Option<&ReasoningSyntax> {
        let reasoning = self.syntax.reasoning.as_ref();
        reasoning.filter(|it| it.is_expected && !it.is_unannounced || !self.is_constrained)
    }
}

impl Opening {
    fn find(syntax: &Syntax, chat: &Chat, prompt: &str) -> Self {
        let prefill = chat.prefill().filter(|last| !last.content.is_empty() || !last.reasoning.is_empty());
        let Some(ReasoningSyntax { open, close, is_unannounced, .. }) = &syntax.reasoning else {
            return if prefill.is_some() { Self::Content } else { Self::Turn };
        };
        let is_open =
            |text: &str| text.trim_start().starts_with(&open.text()) && !text.contains(&close.text());
        // Where each part is a message of its own, the same closer ends the user's.
        let is_closed = || match syntax.content.opens.is_empty() {
            true => close.ends(prompt),
            false => Pattern([&open[..], close].concat()).ends(prompt),
        };
        match prefill {
            Some(last) if is_open(&last.content) => Self::WithinReasoning,
            Some(_) => Self::Content,
            None if is_closed() && prompt.trim_end() == prompt => Self::AfterReasoning,
            None if is_closed() => Self::Answer,
            None if *is_unannounced => Self::Turn,
            None if open.ends(prompt) => Self::Reasoning,
            None if syntax.content.opens.iter().any(|open| open.ends(prompt)) => Self::Content,
            None => Self::Turn,
        }
    }
}

impl Tool {
    /// Whether every syntax can write it.
    pub(super) fn is_name(name: &str) -> bool {
        (1..=MAX_WORD_BYTES).contains(&name.len()) && name.chars().all(Self::is_name_letter)
    }

    pub(super) fn is_name_letter(letter: char) -> bool {
        letter.is_alphanumeric() || "_-.:/".contains(letter)
    }

    fn read((index, tool): (usize, &Json)) -> Result<Self> {
        let function = &tool["function"];
        let Some(name) = function["name"].as_str().filter(|name| Self::is_name(name)) else {
            let problem = "is not valid. Give a name of up to 256 letters, digits, `_`, `-` and `.`";
            return Err(Error::in_field(&format!("tools[{index}].function.name"), problem));
        };
        let mut parameters = match &function["parameters"] {
            Json::Null => json!({ "properties": {} }),
            schema if schema.is_object() => schema.clone(),
            _ => {
                let problem = "is not valid. Give the JSON Schema of an object";
                return Err(Error::in_field(&format!("tools[{index}].function.parameters"), problem));
            }
        };
        parameters["type"] = "object".into();
        if parameters["properties"] == json!({}) && parameters.get("additionalProperties").is_none() {
            parameters["additionalProperties"] = false.into();
        }
        Ok(Self { name: name.to_owned(), parameters, is_strict: function["strict"] == true })
    }
}
