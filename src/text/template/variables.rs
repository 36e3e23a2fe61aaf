//! A conversation in the shapes that templates expect.

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::conventions::Conventions;
use super::images::Labels;
use super::marks::{MARK_VARIABLE, Marker};
use super::parts::{Shape, Takes};
use crate::error::{Error, Result};
use crate::text::{Chat, Message, ToolCall, replace_lone_surrogates};

pub(super) fn check(chat: &Chat) -> Result<()> {
    for (index, message) in chat.messages.iter().enumerate() {
        if let Some(call) = message.tool_calls.iter().position(|call| arguments(call).is_none()) {
            let field = format!("messages[{index}].tool_calls[{call}].function.arguments");
            return Err(Error::in_field(&field, "is not valid. Give a JSON object, or its text"));
        }
    }
    for name in ["messages", "tools", "add_generation_prompt"] {
        if chat.variables.contains_key(name) {
            let field = format!("chat_template_kwargs.{name}");
            return Err(Error::in_field(&field, "cannot be set here. Give it as a field of the request"));
        }
    }
    Ok(())
}

/// Templates want an object: given its text, they fail or escape it twice.
pub(super) fn arguments(call: &ToolCall) -> Option<Json> {
    let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    serde_json::from_slice(&replace_lone_surrogates(text.as_bytes())).ok().filter(Json::is_object)
}

pub(super) fn all(
    chat: &Chat,
    tools: &[Json],
    messages: Value,
    add_generation_prompt: bool,
    marker: &Marker<'_>,
) -> Value {
    let mut variables: Vec<(&str, Value)> = vec![
        ("messages", messages),
        (
            "tools",
            if tools.is_empty() { ().into() } else { tools.iter().map(|tool| marker.value(tool)).collect() },
        ),
        ("documents", ().into()),
        ("add_generation_prompt", add_generation_prompt.into()),
    ];
    // FireFunction's template has names of its own, and fails without them.
    let functions = serde_json::to_string_pretty(tools).unwrap_or_default();
    variables.push(("functions", marker.value(&functions.into())));
    variables.push(("datetime", chrono::Utc::now().format("%b %d %Y %H:%M:%S GMT").to_string().into()));
    let tokenizer = marker.tokenizer;
    for (name, id) in [("bos_token", tokenizer.bos()), ("eos_token", tokenizer.eos)] {
        variables.extend(id.and_then(|id| tokenizer.vocabulary.get(id)).map(|(text, _)| (name, text.into())));
    }
    variables.extend(chat.variables.iter().map(|(name, value)| (name.as_str(), marker.value(value))));
    variables.push((MARK_VARIABLE, marker.mark.into()));
    Value::from_pairs(variables)
}

/// Keys without a value are left out, since templates ask `'tool_calls' in message`.
///
/// The labels of the images that become parts are added to `order`.
pub(super) fn message(
    message: &Message,
    (conventions, is_harmony): (Conventions, bool),
    Shape { takes, shows_images }: Shape,
    marker: &Marker<'_>,
    (labels, order): (&Labels, &mut Vec<String>),
) -> Value {
    let Message { role, content, reasoning, tool_calls, tool_call_id, name, .. } = message;
    let mut json = json!({ "role": role, "content": content });
    let mut parts: Vec<_> =
        message.parts().into_iter().map(|text| json!({ "type": "text", "text": text })).collect();
    let mut has_parts = takes == Takes::Parts || takes == Takes::TextOrParts && parts.len() > 1;
    if shows_images && content.contains(labels.sign) {
        parts = message.parts().into_iter().flat_map(|text| labels.parts(text, order)).collect();
        has_parts = true;
    }
    if conventions.needs_reasoning && role == "assistant" {
        json["reasoning_content"] = "".into();
    }
    if !reasoning.is_empty() {
        for key in ["reasoning_content", "reasoning", "thinking"] {
            json[key] = reasoning.as_str().into();
        }
        if conventions.has_thinking_parts {
            parts.insert(0, json!({ "type": "thinking", "thinking": reasoning }));
            has_parts = true;
        }
    }
    if has_parts {
        json["content"] = parts.into();
    }
    if !tool_calls.is_empty() {
        let shape = |call: &ToolCall| {
            let mut function = json!({ "name": call.name, "arguments": arguments(call) });
            if conventions.has_arguments_as_text {
                function["arguments"] = function["arguments"].to_string().into();
            }
            json!({ "id": call.id, "type": "function", "function": function })
        };
        json["tool_calls"] = tool_calls.iter().map(shape).collect();
        if conventions.has_calls_apart {
            json["content"] = Json::Null;
        }
    }
    for (key, value) in [("tool_call_id", tool_call_id), ("name", name)] {
        if let Some(value) = value {
            json[key] = value.as_str().into();
        }
    }
    let entries = json.as_object().into_iter().flatten();
    let mut entries: Vec<_> = entries.map(|(key, value)| (key.as_str(), marker.value(value))).collect();
    // Before a call, gpt-oss's template has one place for text. Both go there, as the model wrote them.
    if is_harmony && !reasoning.is_empty() && !content.is_empty() && !tool_calls.is_empty() {
        let [reasoning, content] = [reasoning, content].map(|text| marker.value(&text.as_str().into()));
        let both = format!("{reasoning}<|end|><|start|>assistant<|channel|>commentary<|message|>{content}");
        entries.retain(|(key, _)| !["content", "thinking"].contains(key));
        entries.extend([("content", "".into()), ("thinking", both.into())]);
    }
    Value::from_pairs(entries)
}
