//! An Anthropic request's conversation, by way of a chat-completions request's.

use schemars::JsonSchema;
use sconce::Chat;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Served;
use crate::constraints::Format;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Object};
use crate::parts::{Part, function_call, image_part, text_part, tool_notice};

/// Claude Code starts its system prompt with this line. Its checksum changes with every request, which would leave no
/// prefix to reuse, and it means nothing to a model.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

#[derive(Deserialize, JsonSchema)]
pub struct MessagesFields {
    /// A text, or a list of text blocks.
    #[serde(default)]
    #[schemars(extend("type" = ["string", "array"]))]
    system: Value,
    /// Each has a `role` and a `content`, which is a text or a list of blocks.
    #[schemars(with = "Vec<Object>")]
    messages: Option<Value>,
    /// Each is {"name", "description", "input_schema"}.
    #[serde(default)]
    #[schemars(with = "Vec<Object>")]
    tools: Value,
    /// Its `type` is auto, any, tool or none.
    #[serde(default)]
    #[schemars(with = "Object")]
    tool_choice: Value,
    thinking: Option<Thinking>,
    #[serde(default)]
    output_config: OutputConfig,
    /// Variables for the chat template.
    chat_template_kwargs: Option<Object>,
}

#[derive(Deserialize, JsonSchema)]
struct Thinking {
    /// enabled, adaptive or disabled.
    #[serde(rename = "type")]
    kind: String,
    /// The most tokens of reasoning.
    budget_tokens: Option<usize>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct OutputConfig {
    effort: Option<String>,
    format: Option<Format>,
}

pub struct Conversation {
    pub chat: Chat,
    pub format: Option<Format>,
    pub reasoning_budget: Option<usize>,
}

pub fn read(served: &Served, fields: &mut Fields) -> Result<Conversation> {
    let given: MessagesFields = fields.take()?;
    let mut messages = vec![];
    let mut system = Part::new("system", &given.system).parts(&["text"])?;
    drop_billing_line(&mut system);
    if !system.is_empty() {
        messages.push(json!({ "role": "system", "content": system }));
    }
    for message in Part::new("messages", &given.messages.unwrap_or_default()).items()? {
        add_message(&message, &mut messages, fields)?;
    }
    let choice = Part::new("tool_choice", &given.tool_choice);
    let mut chat = json!({
        "messages": messages,
        "tools": tools(&Part::new("tools", &given.tools), fields)?,
        "tool_choice": tool_choice(&choice)?,
        "parallel_tool_calls": choice.at("disable_parallel_tool_use").read::<Option<bool>>()?.map(|single| !single),
        "reasoning_effort": given.output_config.effort,
        "chat_template_kwargs": given.chat_template_kwargs,
    });
    if let Some(Thinking { kind, .. }) = &given.thinking {
        chat["chat_template_kwargs"]["enable_thinking"] = match kind.as_str() {
            "enabled" | "adaptive" => true.into(),
            "disabled" => false.into(),
            _ => {
                let message = format!("the type \"{kind}\" is not supported. Use `enabled` or `disabled`");
                return Err(ApiError::unsupported("thinking.type", message));
            }
        };
    }
    // One message here may be several there, so an index would mislead.
    fields.names.add("messages", "messages");
    fields.names.add("reasoning_effort", "output_config.effort");
    Ok(Conversation {
        chat: served.read_chat(&chat)?,
        format: given.output_config.format,
        reasoning_budget: given.thinking.and_then(|thinking| thinking.budget_tokens),
    })
}

fn drop_billing_line(system: &mut Vec<Value>) {
    let Some(line) = system.first().and_then(|part| part["text"].as_str()?.strip_prefix(BILLING_LINE)) else {
        return;
    };
    let rest = line.split_once('\n').map(|(_, rest)| text_part(rest));
    system.splice(..1, rest);
}

/// Those with `defer_loading` are listed from the start, so that the prompt's prefix stays. None then needs searching for.
fn tools(list: &Part, fields: &mut Fields) -> Result<Vec<Value>> {
    let mut tools = vec![];
    for tool in list.items()? {
        match tool.kind() {
            None | Some("custom") => tools.push(tool.function_tool("input_schema")?),
            Some(kind) if kind.starts_with("tool_search_tool") => fields.ignore(format!("tools.{kind}")),
            Some(_) => {
                return Err(
                    tool.unsupported_kind("Describe the tool by `input_schema`, and run it in the client")
                );
            }
        }
    }
    Ok(tools)
}

/// A block that may stand wherever text may, as a part of a message. `None` for any other.
fn as_part(block: &Part) -> Result<Option<Value>> {
    let notice = |name: Part, is_available| Ok(Some(tool_notice(&name.read::<String>()?, is_available)));
    match block.kind() {
        Some("text") => Ok(Some(text_part(&block.at("text").read::<String>()?))),
        Some("image") => {
            let source = block.at("source");
            match source.kind() {
                Some("base64") => Ok(Some(image_part(source.at("data").read()?))),
                Some("url") => Ok(Some(image_part(source.at("url").read()?))),
                _ => Err(source.unsupported_kind("Send the image as `base64`")),
            }
        }
        Some("tool_reference") => notice(block.at("tool_name"), true),
        Some("tool_addition") => notice(block.at("tool").at("name"), true),
        Some("tool_removal") => notice(block.at("tool").at("name"), false),
        _ => Ok(None),
    }
}

fn tool_result(content: &Part) -> Result<Vec<Value>> {
    if let Value::String(text) = content.value {
        return Ok(vec![text_part(text)]);
    }
    let part = |block: &Part| as_part(block)?.ok_or_else(|| block.unsupported_kind("Send `text` or `image`"));
    content.items()?.iter().map(part).collect()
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
    let mut parts = vec![];
    let mut calls = vec![];
    let mut reasoning = vec![];
    let before = messages.len();
    for block in content.items()? {
        if let Some(part) = as_part(&block)? {
            parts.push(part);
            continue;
        }
        let string = |name| block.at(name).read::<String>();
        match (role.as_str(), block.kind()) {
            // Only the server that wrote it can read it.
            ("assistant", Some("redacted_thinking")) => fields.ignore("messages.redacted_thinking"),
            ("assistant", Some("thinking")) => reasoning.push(string("thinking")?),
            ("assistant", Some("tool_use")) => {
                let input = Value::Object(block.at("input").read()?);
                calls.push(function_call(&string("id")?, &string("name")?, &input.to_string()));
            }
            ("user", Some("tool_result")) => {
                if block.value["is_error"] == true {
                    fields.ignore("tool_result.is_error");
                }
                let result = tool_result(&block.at("content"))?;
                messages.push(
                    json!({ "role": "tool", "tool_call_id": string("tool_use_id")?, "content": result }),
                );
            }
            _ => {
                let remedy = "Send `text`, `image`, a user's `tool_result`, or an assistant's `thinking` and `tool_use`";
                return Err(block.unsupported_kind(remedy));
            }
        }
    }
    if !parts.is_empty() || messages.len() == before {
        let reasoning = Some(reasoning.join("\n")).filter(|reasoning| !reasoning.is_empty());
        messages.push(
            json!({ "role": role, "content": parts, "reasoning_content": reasoning, "tool_calls": calls }),
        );
    }
    Ok(())
}
