//! Qwen's calls in XML, whose values take their types from the tool's schema.

use serde_json::Value as Json;

use super::Tool;
use super::calls::Call;
use crate::text::schema;

pub(super) fn parse(body: &str, tools: &[Tool]) -> Option<Call> {
    let (Call { name, arguments }, rest) = transcribe(body.strip_suffix("</function>")?, tools)?;
    Call::new(&name, &(arguments + "}")).filter(|_| rest.trim().is_empty())
}

pub(super) fn parse_start(body: &str, tools: &[Tool]) -> Option<Call> {
    Some(transcribe(body, tools)?.0)
}

/// The call without its last brace, and the text from the first parameter that is not complete. If that can only be a
/// string, the arguments hold its start.
fn transcribe<'a>(body: &'a str, tools: &[Tool]) -> Option<(Call, &'a str)> {
    let (name, mut rest) = body.strip_prefix("<function=")?.split_once('>')?;
    let root = tools.iter().find(|tool| tool.name == name).map_or(&Json::Null, |tool| &tool.parameters);
    let mut fields = Vec::new();
    while let Some((key, after_key)) =
        rest.trim_start().strip_prefix("<parameter=").and_then(|it| it.split_once('>'))
    {
        let whole = after_key.split_once("</parameter>");
        let text = whole.map_or(after_key, |(text, _)| text);
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        let types = schema::types(&schema::resolve(root, root)["properties"][key], root);
        let mut field = format!("{}: {}", Json::from(key), value(text, &types));
        let Some((_, after_value)) = whole else {
            field.pop();
            fields.extend((types == ["string"]).then_some(field));
            break;
        };
        fields.push(field);
        rest = after_value;
    }
    Some((Call { name: name.into(), arguments: format!("{{{}", fields.join(", ")) }, rest))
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
