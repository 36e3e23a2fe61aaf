//! Finds out what a template makes of past calls and their results.

use serde_json::json;

use crate::Result;
use crate::text::{Chat, Message, ToolCall};

const TOOL: &str = "look_up";
const IDS: [&str; 2] = ["a1b2c3d4e", "f5g6h7i8j"];
pub(super) const ARGUMENTS: [&str; 2] = ["Lantern", "Candle"];
const TEXT: &str = "Taper";
const RESULT: &str = "Beacon";

/// What becomes of a part of a conversation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Fate {
    #[default]
    Shown,
    Dropped,
    /// The template fails.
    Refused,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ToolSupport {
    pub calls: Fate,
    /// Those after the first of a turn.
    pub later_calls: Fate,
    pub text_beside_calls: Fate,
    pub results: Fate,
}

impl ToolSupport {
    pub fn probe(render: impl Fn(&Chat) -> Result<String>) -> Self {
        let fate = |chat: Chat, word: &str| match render(&chat) {
            Ok(prompt) if prompt.contains(word) => Fate::Shown,
            Ok(_) => Fate::Dropped,
            Err(_) => Fate::Refused,
        };
        Self {
            calls: fate(conversation(1, ""), ARGUMENTS[0]),
            later_calls: fate(conversation(2, ""), ARGUMENTS[1]),
            text_beside_calls: fate(conversation(1, TEXT), TEXT),
            results: fate(conversation(1, ""), RESULT),
        }
    }
}

/// It has every optional field, so that no template fails for want of one.
pub(super) fn conversation(calls: usize, text: &str) -> Chat {
    let mut turn = Message::assistant(text);
    let mut results = vec![];
    for (id, word) in IDS.into_iter().zip(ARGUMENTS).take(calls) {
        turn.tool_calls.push(ToolCall::new(id, TOOL, json!({ "word": word }).to_string()));
        results.push(Message { name: Some(TOOL.into()), ..Message::tool(id, RESULT) });
    }
    let properties = json!({ "word": { "type": "string", "description": "A word" } });
    let parameters = json!({ "type": "object", "properties": properties, "required": ["word"] });
    let function = json!({ "name": TOOL, "description": "Looks a word up", "parameters": parameters });
    Chat {
        tools: vec![json!({ "type": "function", "function": function })],
        ..Chat::new([vec![Message::user("Hi"), turn], results].concat())
    }
}
