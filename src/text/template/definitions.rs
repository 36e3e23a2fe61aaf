//! Fills in the parts of a tool's `function` that OpenAI's API leaves optional, and some templates do not.

use serde_json::{Value as Json, json};

use super::turns::add_paragraph;
use crate::text::{Chat, Message};

pub(super) fn describe(function: &mut Json) {
    give(function, "description", json!(""));
}

pub(super) fn give_parameters(function: &mut Json) {
    give(function, "parameters", json!({}));
    if let Some(parameters) = function.get_mut("parameters") {
        give(parameters, "type", json!("object"));
        give(parameters, "properties", json!({}));
        give(parameters, "required", json!([]));
    }
}

pub(super) fn describe_properties(function: &mut Json) {
    let mut schemas: Vec<_> = function.get_mut("parameters").into_iter().collect();
    while let Some(schema) = schemas.pop() {
        for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("items", items) => schemas.push(items),
                ("properties", Json::Object(properties)) => {
                    for property in properties.values_mut() {
                        describe(property);
                        schemas.push(property);
                    }
                }
                _ => {}
            }
        }
    }
}

fn give(object: &mut Json, key: &str, default: Json) {
    if object.is_object() && object[key].is_null() {
        object[key] = default;
    }
}

/// For a template that writes calls, but has no place for the tools.
pub(super) fn as_instructions(chat: &Chat) -> Chat {
    let list: String = chat.tools.iter().map(|tool| format!("\n{}", tool["function"])).collect();
    let mut chat = chat.clone();
    if chat.messages[0].role != "system" {
        chat.messages.insert(0, Message::system(""));
    }
    add_paragraph(&mut chat.messages[0].content, &format!("You can call these tools:{list}"));
    chat
}
