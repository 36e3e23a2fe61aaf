//! How each syntax frames a call, and what the text of a whole one means.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::scan::{Delimiters, Extent};
use super::{CallSyntax, Tool, gemma, harmony, xml};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Call {
    pub name: String,
    pub arguments: String,
}

impl CallSyntax {
    /// The marker before a call.
    pub fn opener(self) -> Option<&'static str> {
        self.openers().last().copied()
    }

    /// What starts a call within text, with the newlines that templates put before it.
    pub(super) fn openers(self) -> &'static [&'static str] {
        match self {
            Self::QwenJson | Self::QwenXml => &["\n\n<tool_call>", "\n<tool_call>", "<tool_call>"],
            Self::MistralList | Self::MistralArgs => &["[TOOL_CALLS]"],
            Self::Gemma => &["<|tool_call>"],
            Self::Llama => &["<|python_tag|>"],
            Self::Harmony => &[],
        }
    }

    /// What must follow the opener, so that a mere mention of one holds nothing back.
    pub(super) fn beginning(self) -> &'static str {
        match self {
            Self::QwenJson | Self::Llama => "{",
            Self::QwenXml => "<function=",
            Self::MistralList => "[",
            Self::Gemma => "call:",
            Self::MistralArgs | Self::Harmony => "",
        }
    }

    pub(super) fn delimiters(self) -> Delimiters {
        let json = Delimiters { quotes: ["\""; 2], brackets: b"", closers: &["</tool_call>"] };
        match self {
            Self::QwenJson => json,
            Self::QwenXml => Delimiters { quotes: ["<parameter=", "</parameter>"], ..json },
            Self::Llama | Self::MistralArgs => Delimiters { brackets: b"{}", closers: &[], ..json },
            Self::MistralList => Delimiters { brackets: b"[]", closers: &[], ..json },
            Self::Gemma => Delimiters { quotes: [gemma::QUOTE; 2], closers: &["<tool_call|>"], ..json },
            Self::Harmony => Delimiters { closers: harmony::ENDS, ..json },
        }
    }

    /// `None` if it is malformed. The closer may be missing, as models sometimes end their turn before it.
    pub(super) fn parse(self, opener: &str, body: &str, tools: &[Tool]) -> Option<Vec<Call>> {
        let mut closers = self.delimiters().closers.iter();
        let body = closers.find_map(|closer| body.strip_suffix(closer)).unwrap_or(body).trim();
        let call = match self {
            Self::QwenJson => named_object(body)?,
            Self::QwenXml => xml::parse(body, tools)?,
            // Nothing but its name tells it from an answer in JSON.
            Self::Llama => {
                named_object(body).filter(|call| tools.iter().any(|tool| tool.name == call.name))?
            }
            Self::MistralList => {
                let items: Vec<&RawValue> = serde_json::from_str(body).ok()?;
                let calls: Option<Vec<Call>> = items.iter().map(|item| named_object(item.get())).collect();
                return calls.filter(|calls| !calls.is_empty());
            }
            Self::MistralArgs => {
                let (head, arguments) = body.split_once("[ARGS]")?;
                Call::new(head.split("[CALL_ID]").next()?, arguments)?
            }
            Self::Gemma => gemma::parse(body)?,
            Self::Harmony => Call::new(harmony::recipient(opener)?.strip_prefix("functions.")?, body)?,
        };
        Some(vec![call])
    }

    /// The first call of an incomplete `body`, once its arguments have begun. They start as those of the whole will.
    pub(super) fn parse_start(self, opener: &str, body: &str, tools: &[Tool]) -> Option<Call> {
        let body = body.trim_start();
        let (name, arguments) = match self {
            Self::QwenXml => return xml::parse_start(body, tools),
            Self::Gemma => return gemma::parse_start(body),
            Self::QwenJson | Self::Llama => named_start(body)?,
            Self::MistralList => named_start(body.strip_prefix('[')?)?,
            Self::MistralArgs => {
                let (head, arguments) = body.split_once("[ARGS]")?;
                (head.split("[CALL_ID]").next()?, arguments)
            }
            Self::Harmony => (harmony::recipient(opener)?.strip_prefix("functions.")?, body),
        };
        let arguments = Some(arguments.trim()).filter(|arguments| arguments.starts_with('{'))?;
        let end = Extent::default().end(arguments, Self::Llama.delimiters(), None, true);
        Some(Call { name: name.trim().into(), arguments: arguments[..end.unwrap_or(arguments.len())].into() })
    }
}

/// The name and what follows the arguments' key, where [`named_object`] has them in that order.
fn named_start(text: &str) -> Option<(&str, &str)> {
    fn after<'a>(text: &'a str, words: [&str; 3]) -> Option<&'a str> {
        words.into_iter().try_fold(text, |rest, word| rest.trim_start().strip_prefix(word))
    }
    let (name, rest) =
        after(text, ["{", r#""name""#, ":"])?.trim_start().strip_prefix('"')?.split_once('"')?;
    let keys = [r#""arguments""#, r#""parameters""#];
    Some((name, keys.into_iter().find_map(|key| after(rest, [",", key, ":"]))?))
}

impl Call {
    /// The arguments stay as the model wrote them, so that no number loses digits.
    pub fn new(name: &str, arguments: &str) -> Option<Self> {
        let name = name.trim();
        let arguments = arguments.trim();
        let is_object = serde_json::from_str(arguments).is_ok_and(|json: serde_json::Value| json.is_object());
        (is_object && Tool::is_name(name))
            .then(|| Self { name: name.to_owned(), arguments: arguments.to_owned() })
    }
}

/// `{"name": …, "arguments": …}`, or `parameters` in Llama's case.
fn named_object(text: &str) -> Option<Call> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let name: String = serde_json::from_str(fields.get("name")?.get()).ok()?;
    let Some(arguments) = fields.get("arguments").or(fields.get("parameters")) else {
        return Call::new(&name, "{}").filter(|_| fields.len() == 1);
    };
    let as_string: Option<String> = serde_json::from_str(arguments.get()).ok();
    Call::new(&name, as_string.as_deref().unwrap_or(arguments.get()))
}
