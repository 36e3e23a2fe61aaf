//! A tool's schema as a grammar, for the syntaxes whose arguments are not JSON.

use std::collections::HashMap;

use regex_syntax::hir::{Hir, HirKind, Look};
use serde_json::Value as Json;

use super::lark::{Lark, either, literal, regex, text_without};
use crate::text::schema::{self, ALL_TYPES};

const QUOTE: &str = "<|\"|>";

pub(super) struct Arguments<'a> {
    lark: &'a mut Lark,
    /// The tool's schema, lowered.
    root: &'a Json,
    /// By the schema's address, which references share. Schemas may be recursive.
    rules: HashMap<*const Json, String>,
    undefined: Vec<(String, &'a Json)>,
}

impl<'a> Arguments<'a> {
    pub fn new(lark: &'a mut Lark, root: &'a Json) -> Self {
        Self { lark, root, rules: HashMap::new(), undefined: Vec::new() }
    }

    /// Qwen's `<parameter=…>` elements. Strings are bare, and other values are JSON.
    pub fn xml(mut self) -> String {
        const END: &str = "\n</parameter>\n";
        let root = self.root;
        let mut elements = Vec::new();
        for (name, property, is_required) in properties(schema::resolve(root, root)) {
            let types = schema::types(property, root);
            let value = if types.is_empty() || types.contains(&"string") {
                let resolved = schema::resolve(property, root);
                let options = schema::alternatives(resolved).filter(|_| resolved.get("pattern").is_none());
                let options = options.unwrap_or(std::slice::from_ref(resolved)).iter();
                let options =
                    options.filter(|option| **option != false).map(|option| schema::resolve(option, root));
                let strings = options
                    .filter(|option| types.is_empty() || schema::types(option, root).contains(&"string"));
                let text = either(strings.map(bare_string));
                self.lark.terminal(&format!(
                    "({text} & {}) {}",
                    text_without(&["</parameter>"]),
                    literal(END)
                ))
            } else {
                format!("{} {}", self.json(property.clone()), literal(END))
            };
            let element = self.lark.rule(&format!("{} {value}", literal(&format!("<parameter={name}>\n"))));
            elements.push(element + if is_required { "" } else { "?" });
        }
        elements.join(" ")
    }

    /// The keywords of a lowered schema that [`Self::xml`] passes over.
    pub fn beyond_xml(root: &Json) -> impl Iterator<Item = &'static str> {
        let keywords = ["allOf", "anyOf", "minProperties", "maxProperties"];
        keywords.into_iter().filter(|keyword| schema::resolve(root, root).get(keyword).is_some())
    }

    /// The same for [`Self::gemma`].
    pub fn beyond_gemma(root: &Json) -> impl Iterator<Item = &'static str> {
        let keywords = ["prefixItems", "patternProperties", "minProperties", "maxProperties"];
        keywords.into_iter().filter(|keyword| schema::has_keyword(root, keyword))
    }

    pub fn gemma(mut self) -> String {
        let start = self.rule(self.root);
        while let Some((name, schema)) = self.undefined.pop() {
            let body = self.gemma_value(schema);
            self.lark.define(&name, &body);
        }
        start
    }

    fn json(&mut self, part: Json) -> String {
        self.lark.json(schema::standalone(part, self.root))
    }

    fn rule(&mut self, schema: &'a Json) -> String {
        static ANYTHING: Json = Json::Null;
        let schema = schema::resolve(schema, self.root);
        let schema = if schema.is_object() { schema } else { &ANYTHING };
        let name = self.rules.entry(schema).or_insert_with(|| {
            let name = self.lark.name();
            self.undefined.push((name.clone(), schema));
            name
        });
        name.clone()
    }

    fn gemma_value(&mut self, schema: &'a Json) -> String {
        if let Some(values) = schema::listed(schema).filter(|values| !values.is_empty()) {
            return self.lark.terminal(&either(values.iter().map(|value| literal(&gemma_text(value)))));
        }
        let has_own_shape = schema.get("properties").is_some() || schema.get("pattern").is_some();
        if let Some(options) =
            schema::alternatives(schema).filter(|options| !options.is_empty() && !has_own_shape)
        {
            return either(options.iter().filter(|option| **option != false).map(|option| self.rule(option)));
        }
        let types = schema::types(schema, self.root);
        let types = if types.is_empty() { &ALL_TYPES[..] } else { &types };
        either(types.iter().map(|&kind| match kind {
            "string" => {
                let quote = literal(QUOTE);
                self.lark.terminal(&format!(
                    "{quote} ({} & {}) {quote}",
                    bare_string(schema),
                    text_without(&[QUOTE])
                ))
            }
            "array" => self.gemma_array(schema),
            "object" => self.gemma_object(schema),
            scalar => {
                let mut part = schema.clone();
                part["type"] = scalar.into();
                self.json(part)
            }
        }))
    }

    fn gemma_array(&mut self, schema: &'a Json) -> String {
        let item = self.rule(&schema["items"]);
        let least = schema["minItems"].as_u64().unwrap_or(0);
        let most = schema["maxItems"].as_u64();
        if most == Some(0) || schema["items"] == false && schema.get("prefixItems").is_none() {
            return r#""[" "]""#.to_owned();
        }
        let most_more = most.map_or(String::new(), |most| (most - 1).to_string());
        let items = format!(r#"({item} ("," {item}){{{},{most_more}}})"#, least.saturating_sub(1));
        format!(r#""[" {items}{} "]""#, if least == 0 { "?" } else { "" })
    }

    fn gemma_object(&mut self, schema: &'a Json) -> String {
        if schema.get("properties").is_none()
            && (schema["additionalProperties"] != false || schema.get("patternProperties").is_some())
        {
            let field = format!(r"/[0-9A-Za-z_.-]+:/ {}", self.rule(&schema["additionalProperties"]));
            return format!(r#""{{" ({field} ("," {field})*)? "}}""#);
        }
        // The template sorts the keys, so that is the order that the model learned.
        let mut properties = properties(schema);
        properties.sort_by_key(|(name, ..)| name.to_lowercase());
        // The fields from one on, where it is the first, and where a comma must precede it.
        let mut as_first = literal("");
        let mut as_later = literal("");
        for (name, property, is_required) in properties.into_iter().rev() {
            let field = format!("{} {}", literal(&format!("{name}:")), self.rule(property));
            let skipped = if is_required { String::new() } else { format!(" | {as_first}") };
            as_first = self.lark.rule(&format!("{field} {as_later}{skipped}"));
            as_later =
                self.lark.rule(&format!(r#"("," {field}){} {as_later}"#, if is_required { "" } else { "?" }));
        }
        format!(r#""{{" {as_first} "}}""#)
    }
}

/// Each one's name and schema, and whether it is required.
fn properties(schema: &Json) -> Vec<(&str, &Json, bool)> {
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let possible = properties.filter(|(_, property)| **property != false);
    possible.map(|(name, property)| (name.as_str(), property, is_required(name))).collect()
}

/// A terminal for a string's own text, with nothing escaped.
fn bare_string(schema: &Json) -> String {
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

fn gemma_text(value: &Json) -> String {
    let join = |parts: Vec<String>| parts.join(",");
    match value {
        Json::String(text) => format!("{QUOTE}{text}{QUOTE}"),
        Json::Array(items) => format!("[{}]", join(items.iter().map(gemma_text).collect())),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("{name}:{}", gemma_text(value)));
            format!("{{{}}}", join(fields.collect()))
        }
        scalar => scalar.to_string(),
    }
}
