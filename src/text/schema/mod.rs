//! What the reply parser and the grammars need to know of a JSON Schema.

mod complement;
mod endless;
mod formats;
mod leaves;
mod lowering;
mod negation;
mod objects;
mod overlap;
mod pattern;
mod references;

use percent_encoding::percent_decode_str;
use serde_json::{Value as Json, json};

pub(super) use self::lowering::{Lowered, lower};

pub(super) const ALL_TYPES: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];

/// Longer chains of references are loops.
const MAX_REFERENCES: usize = 16;

/// Follows `$ref` within `root`.
pub(super) fn resolve<'a>(schema: &'a Json, root: &'a Json) -> &'a Json {
    let target = |schema: &&'a Json| {
        root.pointer(&percent_decode_str(schema["$ref"].as_str()?.strip_prefix('#')?).decode_utf8_lossy())
    };
    std::iter::successors(Some(schema), target).take(MAX_REFERENCES).last().unwrap_or(schema)
}

/// The schemas of which a value must meet one, if that is what `schema` says.
pub(super) fn alternatives(schema: &Json) -> Option<&[Json]> {
    let only_part = schema["allOf"].as_array().filter(|parts| parts.len() == 1);
    schema["anyOf"].as_array().or(schema["oneOf"].as_array()).or(only_part).map(Vec::as_slice)
}

/// The values that `enum` or `const` lists.
pub(super) fn listed(schema: &Json) -> Option<&[Json]> {
    schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice))
}

/// The types that a value may have. None means any.
pub(super) fn types<'a>(schema: &'a Json, root: &'a Json) -> Vec<&'a str> {
    const MAX_SCHEMAS: usize = 256;
    let mut found = Vec::new();
    let mut unseen = vec![schema];
    for _ in 0..MAX_SCHEMAS {
        let Some(schema) = unseen.pop().map(|schema| resolve(schema, root)) else { break };
        match (&schema["type"], listed(schema)) {
            (Json::String(name), _) => found.push(name.as_str()),
            (Json::Array(names), _) => found.extend(names.iter().filter_map(Json::as_str)),
            (_, Some(values)) => values.iter().for_each(|value| found.push(type_of(value))),
            _ => unseen.extend(alternatives(schema).into_iter().flatten()),
        }
    }
    found
}

pub(super) fn type_of(value: &Json) -> &'static str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(number) if number.is_f64() => "number",
        Json::Number(_) => "integer",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }
}

/// A schema made of parts of `root`, which is lowered, with the definitions that it may refer to.
pub(super) fn standalone(mut schema: Json, root: &Json) -> Json {
    if !schema.is_object() {
        schema = json!({ "allOf": [schema] });
    }
    if let Some(definitions) = root.get("$defs").filter(|_| has_keyword(&schema, "$ref")) {
        schema["$defs"] = definitions.clone();
    }
    schema
}

/// Whether `schema` or any within it has `keyword`.
pub(super) fn has_keyword(schema: &Json, keyword: &str) -> bool {
    schema.get(keyword).is_some() || subschemas(schema).into_iter().any(|part| has_keyword(part, keyword))
}

/// The schemas directly within one.
fn subschemas(schema: &Json) -> Vec<&Json> {
    let mut parts = Vec::new();
    for (key, value) in schema.as_object().into_iter().flatten() {
        match (key.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Json::Object(named)) => {
                parts.extend(named.values())
            }
            ("components", _) => {
                parts.extend(value["schemas"].as_object().into_iter().flat_map(|named| named.values()))
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Json::Array(list)) => parts.extend(list),
            ("items" | "additionalProperties", part) => parts.push(part),
            _ => {}
        }
    }
    parts
}
