//! What is known of a reply before its first token.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{CallSyntax, Syntax, Thinking};
use crate::error::{Error, Result, error};
use crate::text::{Chat, Constraint, ToolChoice};

/// By default, plain text.
#[derive(Debug, Clone, Default)]
pub(crate) struct ReplyFormat {
    pub(in crate::text) syntax: Syntax,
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
    /// The template has closed the reasoning, or the content has begun.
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
    pub(in crate::text) fn new(syntax: Syntax, chat: &Chat, prompt: &str) -> Result<Self> {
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
                    "cannot be used, as this model writes its calls in a syntax that Sconce does not read. Use \
                     a Qwen, Granite, Llama 3, Mistral, Gemma 4 or gpt-oss model",
                ));
            }
            _ => {}
        }
        Ok(Self {
            syntax,
            opening: Opening::find(syntax, chat, prompt),
            tools,
            choice: chat.tool_choice.clone(),
            parallel_calls: chat.parallel_tool_calls,
            is_constrained: false,
            reasoning: ReasoningFormat::default(),
        })
    }

    /// For a [`super::ReplyStream`] whose reply has this constraint.
    pub fn under(self, constraint: Option<&Constraint>) -> Self {
        Self { is_constrained: constraint.is_some(), ..self }
    }

    pub fn with_reasoning(self, reasoning: ReasoningFormat) -> Self {
        Self { reasoning, ..self }
    }

    pub fn reasons(&self) -> bool {
        self.syntax.expects_thinking || self.is_harmony()
    }

    /// The syntax of calls, if the reply may hold any.
    pub(in crate::text) fn calls(&self) -> Option<CallSyntax> {
        self.syntax.calls.filter(|_| !self.tools.is_empty() && self.choice != ToolChoice::None)
    }

    pub(in crate::text) fn is_harmony(&self) -> bool {
        self.syntax.calls == Some(CallSyntax::Harmony)
    }

    pub(super) fn thinking(&self) -> Option<Thinking> {
        self.syntax.thinking.filter(|_| self.syntax.expects_thinking || !self.is_constrained)
    }
}

impl Opening {
    fn find(syntax: Syntax, chat: &Chat, prompt: &str) -> Self {
        let prefill = chat.prefill().filter(|last| !last.content.is_empty() || !last.reasoning.is_empty());
        match (prefill, syntax.thinking) {
            (Some(last), Some(thinking))
                if last.content.trim_start().starts_with(thinking.open())
                    && !last.content.contains(thinking.close()) =>
            {
                Self::WithinReasoning
            }
            (Some(_), _) => Self::Content,
            (None, Some(thinking)) if prompt.trim_end().ends_with(thinking.open()) => Self::Reasoning,
            (None, Some(thinking)) if prompt.trim_end().ends_with(thinking.close()) => Self::Content,
            (None, _) => Self::Turn,
        }
    }
}

impl Tool {
    /// Whether every syntax can write it.
    pub(super) fn is_name(name: &str) -> bool {
        !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_-.:/".contains(letter))
    }

    fn read((index, tool): (usize, &Json)) -> Result<Self> {
        let function = &tool["function"];
        let Some(name) = function["name"].as_str().filter(|name| Self::is_name(name)) else {
            let problem = "is not valid. Give a name of letters, digits, `_`, `-` and `.`";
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
