//! An Anthropic request's conversation, by way of a chat-completions request's.

use sconce::Chat;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::parts::{Part, function_call, text_part};

pub fn read(fields: &mut Fields) -> Result<Chat> {
    let names =
        ["system", "messages", "tools", "tool_choice", "thinking", "output_config", "chat_template_kwargs"];
    let body: Value = names.into_iter().map(|name| (name, fields.value(name).cloned())).collect();
    let field = |name| Part::new(name, &body[name]);

    let mut messages = vec![];
    let system = field("system").text_parts(&["text"])?;
    if !system.is_empty() {
        messages.push(json!({ "role": "system", "content": system }));
    }
    for message in field("messages").items()? {
        add_message(&message, &mut messages, fields)?;
    }
    let tool = |tool: &Part| match tool.kind() {
        None | Some("custom") => tool.function_tool("input_schema"),
        Some(_) => {
            Err(tool.unsupported_kind("Describe the tool by `input_schema`, and run it in the client"))
        }
    };
    let choice = field("tool_choice");
    let mut chat = json!({
        "messages": messages,
        "tools": field("tools").items()?.iter().map(tool).collect::<Result<Value>>()?,
        "tool_choice": tool_choice(&choice)?,
        "parallel_tool_calls": choice.at("disable_parallel_tool_use").read::<Option<bool>>()?.map(|single| !single),
        "reasoning_effort": field("output_config").at("effort").read::<Option<String>>()?,
        "chat_template_kwargs": field("chat_template_kwargs").read::<Option<serde_json::Map<_, _>>>()?,
    });
    let thinking = field("thinking");
    if !thinking.value.is_null() {
        chat["chat_template_kwargs"]["enable_thinking"] = match thinking.kind() {
            Some("enabled" | "adaptive") => true.into(),
            Some("disabled") => false.into(),
            _ => return Err(thinking.unsupported_kind("Use `enabled` or `disabled`")),
        };
        if !thinking.value["budget_tokens"].is_null() {
            fields.ignore("thinking.budget_tokens");
        }
    }
    // One message here may be several there, so an index would mislead.
    fields.names.add("messages", "messages");
    fields.names.add("reasoning_effort", "output_config.effort");
    Ok(Chat::from_json(&chat)?)
}

fn tool_choice(choice: &Part) -> Result<Value> {
    Ok(match choice.kind() {
        _ if choice.value.is_null() => Value::Null,
        Some(same @ ("auto" | "none")) => same.into(),
        Some("any") => "required".into(),
        Some("tool") => {
            json!({ "type": "function", "function": { "name": choice.at("name").read::<String>()? } })
        }
        _ => return Err(choice.unsupported_kind("Use `auto`, `any`, `tool` or `none`")),
    })
}

/// The results of tools become messages of their own, before the user's words.
fn add_message(message: &Part, messages: &mut Vec<Value>, fields: &mut Fields) -> Result<()> {
    let role: String = message.at("role").read()?;
    if !["user", "assistant", "system"].contains(&role.as_str()) {
        return Err(ApiError::invalid(message.at("role").path, "it is no role. Use `user` or `assistant`"));
    }
    let content = message.at("content");
    if !content.value.is_array() {
        messages.push(json!({ "role": role, "content": content.read::<String>()? }));
        return Ok(());
    }
    let mut texts = vec![];
    let mut calls = vec![];
    let mut reasoning = vec![];
    let before = messages.len();
    for block in content.items()? {
        let string = |name| block.at(name).read::<String>();
        match (role.as_str(), block.kind()) {
            (_, Some("text")) => texts.push(text_part(&string("text")?)),
            ("assistant", Some("thinking")) => reasoning.push(string("thinking")?),
            ("assistant", Some("tool_use")) => {
                let input = Value::Object(block.at("input").read()?);
                calls.push(function_call(&string("id")?, &string("name")?, &input.to_string()));
            }
            ("user", Some("tool_result")) => {
                if block.value["is_error"] == true {
                    fields.ignore("tool_result.is_error");
                }
                let result = block.at("content").text_parts(&["text"])?;
                messages.push(
                    json!({ "role": "tool", "tool_call_id": string("tool_use_id")?, "content": result }),
                );
            }
            _ => {
                let remedy =
                    "Send `text`, a user's `tool_result`, or an assistant's `thinking` and `tool_use`";
                return Err(block.unsupported_kind(remedy));
            }
        }
    }
    if !texts.is_empty() || messages.len() == before {
        let reasoning = Some(reasoning.join("\n")).filter(|reasoning| !reasoning.is_empty());
        messages.push(
            json!({ "role": role, "content": texts, "reasoning_content": reasoning, "tool_calls": calls }),
        );
    }
    Ok(())
}
