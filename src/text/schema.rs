//! What the reply parser and the grammars need to know of a JSON Schema.

use serde_json::{Value as Json, json};

/// Longer chains of references are loops.
const MAX_REFERENCES: usize = 16;

/// Follows `$ref` within `root`.
pub(super) fn resolve<'a>(schema: &'a Json, root: &'a Json) -> &'a Json {
    let target = |schema: &&'a Json| root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?);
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
    let (mut found, mut unseen) = (Vec::new(), vec![schema]);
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

/// A schema made of parts of `root`, with what its references need.
pub(super) fn standalone(mut schema: Json, root: &Json) -> Json {
    if rebase(&mut schema) {
        let mut root = root.clone();
        rebase(&mut root);
        schema["$defs"] = json!({ "root": root });
    }
    schema
}

fn rebase(schema: &mut Json) -> bool {
    let mut has_references = false;
    if let Some(path) = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#')) {
        schema["$ref"] = format!("#/$defs/root{path}").into();
        has_references = true;
    }
    parts(schema).into_iter().for_each(|part| has_references |= rebase(part));
    has_references
}

/// Forbids unlisted properties where a schema lists some and says nothing of others, as llama.cpp does.
/// Small models would go on inventing them.
pub(super) fn close_objects(schema: &mut Json) {
    if !combines_objects(schema) {
        close(schema);
    }
}

/// One object then has its properties listed in several places, and closing each would leave none.
fn combines_objects(schema: &mut Json) -> bool {
    let has = |key: &str| schema.get(key).is_some();
    has("allOf")
        || (has("properties") || has("required")) && ["anyOf", "oneOf", "$ref"].into_iter().any(has)
        || parts(schema).into_iter().any(combines_objects)
}

fn close(schema: &mut Json) {
    if let Some(properties) = schema["properties"].as_object().filter(|properties| !properties.is_empty()) {
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let speaks_of_others = ["additionalProperties", "patternProperties", "minProperties"];
        if required.all(|name| properties.contains_key(name))
            && speaks_of_others.iter().all(|key| schema.get(key).is_none())
        {
            schema["additionalProperties"] = false.into();
        }
    }
    parts(schema).into_iter().for_each(close);
}

/// The schemas directly within one.
fn parts(schema: &mut Json) -> Vec<&mut Json> {
    let mut parts = Vec::new();
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Json::Object(named)) => {
                parts.extend(named.values_mut());
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Json::Array(list)) => parts.extend(list),
            ("items" | "additionalProperties", part) => parts.push(part),
            _ => {}
        }
    }
    parts
}
