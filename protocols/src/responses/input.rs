//! A Responses request's conversation, by way of a chat-completions request's.

use sconce::Chat;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::parts::{Part, function_call};

const TEXT: &[&str] = &["input_text", "output_text", "text"];

pub fn read(fields: &mut Fields) -> Result<Chat> {
    let names = ["input", "tools", "tool_choice", "reasoning", "parallel_tool_calls", "chat_template_kwargs"];
    let body: Value = names.into_iter().map(|name| (name, fields.value(name).cloned())).collect();
    let field = |name| Part::new(name, &body[name]);

    let mut messages = vec![];
    if let Some(instructions) = fields.get::<String>("instructions")? {
        messages.push(json!({ "role": "system", "content": instructions }));
    }
    match &body["input"] {
        Value::Null => {
            return Err(ApiError::invalid("input", "this field is missing. Add text, or a list of items"));
        }
        Value::String(text) => messages.push(json!({ "role": "user", "content": text })),
        _ => field("input").items()?.iter().try_for_each(|item| add_item(item, &mut messages))?,
    }
    let tool = |tool: &Part| match tool.kind() {
        Some("function") => tool.function_tool("parameters"),
        _ => Err(tool.unsupported_kind("Offer it as a `function`, and run it in the client")),
    };
    let choice = field("tool_choice");
    let choice = match choice.kind() {
        None => choice.value.clone(),
        Some("function") => {
            json!({ "type": "function", "function": { "name": choice.at("name").read::<String>()? } })
        }
        Some(_) => return Err(choice.unsupported_kind("Name a `function`, or use auto, required or none")),
    };
    if !body["reasoning"]["summary"].is_null() {
        fields.ignore("reasoning.summary");
    }
    fields.names.add("messages", "input");
    fields.names.add("reasoning_effort", "reasoning.effort");
    Ok(Chat::from_json(&json!({
        "messages": messages,
        "tools": field("tools").items()?.iter().map(tool).collect::<Result<Value>>()?,
        "tool_choice": choice,
        "parallel_tool_calls": body["parallel_tool_calls"],
        "reasoning_effort": body["reasoning"]["effort"],
        "chat_template_kwargs": body["chat_template_kwargs"],
        "continue_final_message": false,
    }))?)
}

fn add_item(item: &Part, messages: &mut Vec<Value>) -> Result<()> {
    let string = |name| item.at(name).read::<String>();
    match item.kind() {
        None | Some("message") => {
            let role = string("role")?;
            let content = item.at("content").text_parts(TEXT)?;
            if role == "assistant" {
                assistant(messages, &["content", "tool_calls"])["content"] = content.into();
            } else {
                messages.push(json!({ "role": role, "content": content }));
            }
        }
        Some("reasoning") => {
            let mut parts = item.at("content").text_parts(&["reasoning_text"])?;
            if parts.is_empty() {
                parts = item.at("summary").text_parts(&["summary_text"])?;
            }
            let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
            assistant(messages, &["reasoning_content", "content", "tool_calls"])["reasoning_content"] =
                texts.join("\n").into();
        }
        Some("function_call") => {
            let call = function_call(&string("call_id")?, &string("name")?, &string("arguments")?);
            match &mut assistant(messages, &[])["tool_calls"] {
                Value::Array(calls) => calls.push(call),
                none => *none = json!([call]),
            }
        }
        Some("function_call_output") => {
            let result = item.at("output").text_parts(TEXT)?;
            messages.push(json!({ "role": "tool", "tool_call_id": string("call_id")?, "content": result }));
        }
        Some(_) => {
            let remedy = "Send `message`, `reasoning`, `function_call` and `function_call_output` items";
            return Err(item.unsupported_kind(remedy));
        }
    }
    Ok(())
}

/// A turn's reasoning, text and calls are separate items here. This is the message that the next belongs to:
/// the last, unless it already has one of the fields `closed_by`.
fn assistant<'a>(messages: &'a mut Vec<Value>, closed_by: &[&str]) -> &'a mut Value {
    let is_open =
        |last: &Value| last["role"] == "assistant" && closed_by.iter().all(|name| last[name].is_null());
    if !messages.last().is_some_and(is_open) {
        messages.push(json!({ "role": "assistant" }));
    }
    let last = messages.len() - 1;
    &mut messages[last]
}
