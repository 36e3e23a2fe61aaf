//! Cuts out of a lowered schema the definitions that no value can meet, since each needs another of itself or one
//! that is `false`. A reply that entered one could never end.

use serde_json::Value as Json;

use super::objects::required;
use crate::error::{Result, ensure};

/// A round settles at least one more link of every chain of definitions.
const MAX_ROUNDS: usize = 256;

pub(super) fn prune(root: &mut Json, definitions: &mut [Json]) -> Result<()> {
    let mut ends = vec![false; definitions.len()];
    for _ in 0..MAX_ROUNDS {
        let before = ends.clone();
        for (position, definition) in definitions.iter().enumerate().rev() {
            ends[position] = ends[position] || can_end(definition, &ends);
        }
        if ends == before {
            break;
        }
    }
    ensure!(
        can_end(root, &ends),
        InvalidRequest,
        "no value can meet the JSON schema: it requires a part that is `false`, or that holds itself without end. \
         Make that part optional"
    );
    definitions.iter_mut().chain([root]).for_each(|schema| cut(schema, &ends));
    Ok(())
}

/// The position of the definition that a lowered schema refers to.
pub(super) fn referred(schema: &Json) -> Option<usize> {
    schema["$ref"].as_str()?.strip_prefix("#/$defs/")?.parse().ok()
}

fn can_end(schema: &Json, ends: &[bool]) -> bool {
    let Some(keywords) = schema.as_object() else { return *schema != false };
    let ends_too = |part: &Json| can_end(part, ends);
    let can_be = |kind: &Json| match kind.as_str() {
        Some("object") => {
            let properties = schema["properties"].as_object();
            required(schema).all(|name| properties.and_then(|listed| listed.get(name)).is_none_or(ends_too))
        }
        Some("array") => {
            let least = schema["minItems"].as_u64().unwrap_or(0);
            let first = schema["prefixItems"].as_array();
            let items = first.into_iter().flatten().chain([&schema["items"]]);
            items.take(least.try_into().unwrap_or(usize::MAX)).all(ends_too)
        }
        _ => true,
    };
    keywords.iter().all(|(keyword, value)| match (keyword.as_str(), value) {
        ("$ref", _) => referred(schema).is_some_and(|position| ends[position]),
        ("allOf", Json::Array(parts)) => parts.iter().all(ends_too),
        ("anyOf", Json::Array(parts)) => parts.iter().any(ends_too),
        ("type", Json::Array(kinds)) => kinds.iter().any(can_be),
        ("type", kind) => can_be(kind),
        _ => true,
    })
}

fn cut(schema: &mut Json, ends: &[bool]) {
    if referred(schema).is_some_and(|position| !ends[position]) {
        *schema = false.into();
    }
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties", Json::Object(named)) => {
                named.values_mut().for_each(|part| cut(part, ends))
            }
            ("allOf" | "anyOf" | "prefixItems", Json::Array(parts)) => {
                parts.iter_mut().for_each(|part| cut(part, ends))
            }
            ("items" | "additionalProperties", part) => cut(part, ends),
            _ => {}
        }
    }
}
