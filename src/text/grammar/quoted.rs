//! A tool's schema as a grammar, where keys are bare and strings lie between markers, as in Gemma's calls.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::arguments::{bare_string, properties, repeated};
use super::lark::{Lark, either, literal, text_without};
use crate::text::schema::{self, ALL_TYPES};

pub(super) struct QuotedWriter<'a> {
    lark: &'a mut Lark,
    /// The tool's schema, lowered.
    root: &'a Json,
    quote: &'a str,
    /// By the schema's address, which references share. Schemas may be recursive.
    rules: HashMap<*const Json, String>,
    undefined: Vec<(String, &'a Json)>,
}

impl<'a> QuotedWriter<'a> {
    pub fn new(lark: &'a mut Lark, root: &'a Json, quote: &'a str) -> Self {
        Self { lark, root, quote, rules: HashMap::new(), undefined: Vec::new() }
    }

    /// The keywords of a lowered schema that it passes over.
    pub fn unenforced(root: &Json) -> impl Iterator<Item = &'static str> {
        let keywords = ["prefixItems", "patternProperties", "minProperties", "maxProperties"];
        keywords.into_iter().filter(|keyword| schema::has_keyword(root, keyword))
    }

    pub fn write(mut self) -> String {
        let start = self.rule(self.root);
        while let Some((name, schema)) = self.undefined.pop() {
            let body = self.value(schema);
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

    fn value(&mut self, schema: &'a Json) -> String {
        if let Some(values) = schema::listed(schema).filter(|values| !values.is_empty()) {
            return self
                .lark
                .terminal(&either(values.iter().map(|value| literal(&quoted_text(value, self.quote)))));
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
                let quote = literal(self.quote);
                self.lark.terminal(&format!(
                    "{quote} ({} & {}) {quote}",
                    bare_string(schema),
                    text_without(&[self.quote])
                ))
            }
            "array" => self.array(schema),
            "object" => self.object(schema),
            scalar => {
                let mut part = schema.clone();
                part["type"] = scalar.into();
                self.json(part)
            }
        }))
    }

    fn array(&mut self, schema: &'a Json) -> String {
        let item = self.rule(&schema["items"]);
        if schema["items"] == false && schema.get("prefixItems").is_none() {
            return r#""[" "]""#.to_owned();
        }
        format!(r#""[" {} "]""#, repeated(&item, r#"",""#, schema))
    }

    fn object(&mut self, schema: &'a Json) -> String {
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

fn quoted_text(value: &Json, quote: &str) -> String {
    let join = |parts: Vec<String>| parts.join(",");
    match value {
        Json::String(text) => format!("{quote}{text}{quote}"),
        Json::Array(items) => {
            format!("[{}]", join(items.iter().map(|item| quoted_text(item, quote)).collect()))
        }
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("{name}:{}", quoted_text(value, quote)));
            format!("{{{}}}", join(fields.collect()))
        }
        scalar => scalar.to_string(),
    }
}
