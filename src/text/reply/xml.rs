//! Qwen's calls in XML, whose values take their types from the tool's schema.

use serde_json::Value as Json;

use super::Tool;
use super::calls::Call;
use crate::text::schema;

pub(super) fn parse(body: &str, tools: &[Tool]) -> Option<Call> {
    let (name, mut rest) = body.strip_prefix("<function=")?.strip_suffix("</function>")?.split_once('>')?;
    let root = tools.iter().find(|tool| tool.name == name).map_or(&Json::Null, |tool| &tool.parameters);
    let mut fields = Vec::new();
    while !rest.trim_start().is_empty() {
        let (key, after_key) = rest.trim_start().strip_prefix("<parameter=")?.split_once('>')?;
        let (text, after_value) = after_key.split_once("</parameter>")?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        let types = schema::types(&schema::resolve(root, root)["properties"][key], root);
        fields.push(format!("{}: {}", Json::from(key), value(text, &types)));
        rest = after_value;
    }
    Call::new(name, &format!("{{{}}}", fields.join(", ")))
}

/// JSON text. No types means any.
fn value(text: &str, types: &[&str]) -> String {
    // Templates write past values with Python's `str`, and models follow them.
    let literal = match text.trim() {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    };
    let fits = |json: Json| match schema::type_of(&json) {
        "string" => false,
        _ if !types.contains(&"string") => true,
        kind => types.contains(&kind) || kind == "integer" && types.contains(&"number"),
    };
    if serde_json::from_str(literal).is_ok_and(fits) {
        literal.to_owned()
    } else {
        Json::from(text).to_string()
    }
}
