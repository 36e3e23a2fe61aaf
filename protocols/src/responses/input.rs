//! A Responses request's conversation, by way of a chat-completions request's.

use schemars::JsonSchema;
use sconce::Chat;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tools::{Tools, custom_arguments, flat_name};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Object};
use crate::parts::{Part, function_call};

const CONTENT: &[&str] = &["input_text", "input_image", "output_text", "text"];

#[derive(Deserialize, JsonSchema)]
pub struct ResponseInput {
    /// A text, or a list of messages, reasoning, calls and their outputs.
    #[schemars(required, extend("type" = ["string", "array"]))]
    input: Option<Value>,
    pub instructions: Option<String>,
    /// Of the types function, custom and namespace. Hosted tools are skipped.
    #[serde(default)]
    #[schemars(with = "Vec<Object>")]
    pub tools: Value,
    /// auto, none, required, or an object that names a tool.
    #[serde(default)]
    #[schemars(extend("type" = ["string", "object"]))]
    pub tool_choice: Value,
    pub parallel_tool_calls: Option<bool>,
    #[serde(default)]
    reasoning: Reasoning,
    /// Variables for the chat template.
    chat_template_kwargs: Option<Object>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct Reasoning {
    effort: Option<String>,
    /// Has no effect: the reasoning comes whole.
    summary: Option<String>,
}

impl ResponseInput {
    pub fn read(&self, served: &Served, fields: &mut Fields) -> Result<(Chat, Tools)> {
        let mut tools = Tools::default();
        tools.add_all(&Part::new("tools", &self.tools), None, fields)?;
        let mut messages =
            Vec::from_iter(self.instructions.iter().map(|it| json!({ "role": "system", "content": it })));
        match &self.input {
            None => {
                return Err(ApiError::invalid(
                    "input",
                    "this field is missing. Add text, or a list of items",
                ));
            }
            Some(Value::String(text)) => messages.push(json!({ "role": "user", "content": text })),
            Some(items) => {
                for item in Part::new("input", items).items()? {
                    match item.kind() {
                        Some("additional_tools") => tools.add_all(&item.at("tools"), None, fields)?,
                        // Left by a hosted tool, in a conversation that began elsewhere.
                        Some(kind @ "web_search_call") => fields.ignore(format!("input.{kind}")),
                        _ => add_item(&item, &mut messages)?,
                    }
                }
            }
        }
        let choice = Part::new("tool_choice", &self.tool_choice);
        let choice = match choice.kind() {
            None => choice.value.clone(),
            Some("function" | "custom") => {
                json!({ "type": "function", "function": { "name": called(&choice)? } })
            }
            Some(_) => {
                return Err(choice.unsupported_kind("Name a `function`, or use auto, required or none"));
            }
        };
        if self.reasoning.summary.is_some() {
            fields.ignore("reasoning.summary");
        }
        fields.names.add("messages", "input");
        fields.names.add("reasoning_effort", "reasoning.effort");
        let chat = served.read_chat(&json!({
            "messages": messages,
            "tools": std::mem::take(&mut tools.functions),
            "tool_choice": choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "reasoning_effort": self.reasoning.effort,
            "chat_template_kwargs": self.chat_template_kwargs,
            "continue_final_message": false,
        }))?;
        Ok((chat, tools))
    }
}

/// The function behind the tool that `part` names.
fn called(part: &Part) -> Result<String> {
    Ok(flat_name(
        part.at("namespace").read::<Option<String>>()?.as_deref(),
        &part.at("name").read::<String>()?,
    ))
}

fn add_item(item: &Part, messages: &mut Vec<Value>) -> Result<()> {
    let string = |name| item.at(name).read::<String>();
    match item.kind() {
        None | Some("message") => {
            let role = string("role")?;
            let content = item.at("content").parts(CONTENT)?;
            if role == "assistant" {
                assistant(messages, &["content", "tool_calls"])["content"] = content.into();
            } else {
                messages.push(json!({ "role": role, "content": content }));
            }
        }
        Some("reasoning") => {
            let mut parts = item.at("content").parts(&["reasoning_text"])?;
            if parts.is_empty() {
                parts = item.at("summary").parts(&["summary_text"])?;
            }
            let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
            assistant(messages, &["reasoning_content", "content", "tool_calls"])["reasoning_content"] =
                texts.join("\n").into();
        }
        Some(kind @ ("function_call" | "custom_tool_call")) => {
            let arguments = if kind == "function_call" {
                string("arguments")?
            } else {
                custom_arguments(&string("input")?)
            };
            let call = function_call(&string("call_id")?, &called(item)?, &arguments);
            match &mut assistant(messages, &[])["tool_calls"] {
                Value::Array(calls) => calls.push(call),
                none => *none = json!([call]),
            }
        }
        Some("function_call_output" | "custom_tool_call_output") => {
            let result = item.at("output").parts(CONTENT)?;
            messages.push(json!({ "role": "tool", "tool_call_id": string("call_id")?, "content": result }));
        }
        Some(_) => {
            let remedy =
                "Send `message` and `reasoning` items, and calls of your own tools with their outputs";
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
