//! Parts of a tool's schema as grammars, for the syntaxes whose arguments are not JSON.

use regex_syntax::hir::{Hir, HirKind, Look};
use serde_json::Value as Json;

use super::lark::{either, literal, regex};
use crate::text::schema;

/// As many of `item` as an array's schema allows.
pub(super) fn repeated(item: &str, separator: &str, schema: &Json) -> String {
    let least = schema["minItems"].as_u64().unwrap_or(0);
    let most_more = match schema["maxItems"].as_u64() {
        Some(0) => return literal(""),
        most => most.map_or(String::new(), |most| (most - 1).to_string()),
    };
    let items = format!("({item} ({separator} {item}){{{},{most_more}}})", least.saturating_sub(1));
    items + if least == 0 { "?" } else { "" }
}

/// Each one's name and schema, and whether it is required.
pub(super) fn properties(schema: &Json) -> Vec<(&str, &Json, bool)> {
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let possible = properties.filter(|(_, property)| **property != false);
    possible.map(|(name, property)| (name.as_str(), property, is_required(name))).collect()
}

/// A terminal for a string's own text, with nothing escaped.
pub(super) fn bare_string(schema: &Json) -> String {
    if let Some(values) = schema::listed(schema).filter(|values| values.iter().any(Json::is_string)) {
        return either(values.iter().filter_map(Json::as_str).map(literal));
    }
    let most = schema["maxLength"].as_u64().map_or(String::new(), |most| most.to_string());
    let length = format!("/(?s:.{{{},{most}}})/", schema["minLength"].as_u64().unwrap_or(0));
    let parts = std::iter::once(schema).chain(schema["allOf"].as_array().into_iter().flatten());
    let patterns = parts.filter_map(|part| part["pattern"].as_str()).map(search);
    format!("({})", std::iter::once(length).chain(patterns).collect::<Vec<_>>().join(" & "))
}

/// A terminal for the texts that hold a match.
fn search(pattern: &str) -> String {
    /// `hir`, with any text on the side of `look` unless it is anchored there.
    fn open(hir: &Hir, look: Look) -> Hir {
        let any = || regex_syntax::parse("(?s:.*)").expect("it is valid");
        match hir.kind() {
            HirKind::Look(own) if *own == look => hir.clone(),
            HirKind::Capture(group) => open(&group.sub, look),
            HirKind::Alternation(parts) => {
                Hir::alternation(parts.iter().map(|part| open(part, look)).collect())
            }
            HirKind::Concat(parts) => {
                let mut parts = parts.clone();
                let outer = if look == Look::Start { 0 } else { parts.len() - 1 };
                parts[outer] = open(&parts[outer], look);
                Hir::concat(parts)
            }
            _ if look == Look::Start => Hir::concat(vec![any(), hir.clone()]),
            _ => Hir::concat(vec![hir.clone(), any()]),
        }
    }
    // Whoever compiles the grammar reports a fault of syntax.
    let Ok(hir) = regex_syntax::parse(pattern) else { return regex(pattern) };
    regex(&open(&open(&hir, Look::Start), Look::End).to_string())
}
