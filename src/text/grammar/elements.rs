//! A tool's schema as a grammar, where arguments are written one by one.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use super::arguments::{bare_string, properties, repeated};
use super::lark::{ANY, Lark, either, literal};
use super::patterns::{Words, led_by};
use crate::text::reply::pattern::{Lexeme, spell};
use crate::text::reply::syntax::{Elements, Form};
use crate::text::schema::{self, ALL_TYPES};

pub(super) struct ElementWriter<'a> {
    lark: &'a mut Lark,
    elements: &'a Elements,
    name: &'a str,
    /// The tool's schema, lowered.
    root: &'a Json,
    /// What every element starts with.
    start: &'a [Lexeme],
    /// For the members of arrays and objects, by the schema's address. Schemas may be recursive.
    rules: HashMap<*const Json, String>,
    undefined: Vec<(String, &'a Json)>,
}

impl<'a> ElementWriter<'a> {
    pub fn new(lark: &'a mut Lark, elements: &'a Elements, name: &'a str, root: &'a Json) -> Self {
        let first = &elements.forms[0];
        let is_shared =
            |&at: &usize| elements.forms.iter().all(|form| form.open.get(at) == first.open.get(at));
        let start = &first.open[..(0..first.key_place()).take_while(is_shared).count()];
        Self { lark, elements, name, root, start, rules: HashMap::new(), undefined: Vec::new() }
    }

    /// The keywords of a lowered schema that it passes over.
    pub fn unenforced(elements: &Elements, root: &Json) -> impl Iterator<Item = &'static str> {
        let is_nested = elements.item_key.is_some();
        let keywords = ["allOf", "anyOf", "minProperties", "maxProperties"];
        let within = ["minProperties", "maxProperties"].into_iter();
        let within = within.filter(move |keyword| is_nested && schema::has_keyword(root, keyword));
        keywords
            .into_iter()
            .filter(|keyword| schema::resolve(root, root).get(keyword).is_some())
            .chain(within)
    }

    /// All arguments, and the call's `tail`.
    ///
    /// A string's terminal reaches to the next key or over the tail, so that the string may hold its bare closer.
    pub fn write(mut self, tail: &[Lexeme]) -> String {
        let Elements { before, between, after, gap, empty_space, forms, .. } = self.elements;
        let words = Words { name: self.name, key: "" };
        let lead_in = |joint: &[Lexeme], space: &str| {
            let space_at_end = if self.start.is_empty() { space } else { "" };
            ([joint, &led_by(space, self.start)].concat(), space_at_end.to_owned())
        };
        let (first, first_space) = lead_in(before, forms[0].open.lead());
        let followers = [lead_in(between, gap), ([after, tail].concat(), String::new())];

        // The elements from one on, and whether all of them may be left out.
        let mut later: Option<String> = None;
        let mut may_end = true;
        for (key, property, is_required) in
            properties(schema::resolve(self.root, self.root)).into_iter().rev()
        {
            let mut options = vec![];
            for [to_next, to_end] in self.element(key, property, &followers) {
                options.extend(later.as_ref().map(|later| format!("{to_next} {later}")));
                options.extend(may_end.then_some(to_end));
            }
            options.extend(later.filter(|_| !is_required));
            later = Some(self.lark.rule(&either(options)));
            may_end &= !is_required;
        }
        while let Some((name, schema)) = self.undefined.pop() {
            let body = self.members(schema);
            self.lark.define(&name, &body);
        }
        let some = later.map(|all| format!("{} {all}", self.lark.text(&words.exact(&first, &first_space))));
        either(
            some.into_iter()
                .chain(may_end.then(|| self.lark.text(&words.exact(&led_by(empty_space, tail), "")))),
        )
    }

    /// For each form that the property can take, its rules with either follower.
    fn element(
        &mut self,
        key: &str,
        property: &'a Json,
        followers: &[(Vec<Lexeme>, String); 2],
    ) -> Vec<[String; 2]> {
        let words = Words { name: self.name, key };
        let mut rules = vec![];
        for (form, kinds, is_only) in self.forms(property) {
            let own = if self.start.is_empty() {
                led_by("", &form.open)
            } else {
                form.open[self.start.len()..].into()
            };
            let open = self.lark.text(&words.exact(&own, &form.space));
            let ends =
                followers.each_ref().map(|(follower, space)| ([&form.close, &follower[..]].concat(), space));
            rules.push(if kinds.contains(&"string") && !form.is_literal {
                let banned = either(ends.iter().map(|(end, _)| words.loose(end)));
                let text =
                    self.lark.terminal(&format!("{} & ~({ANY} {banned} {ANY})", self.strings(property)));
                ends.map(|(end, space)| {
                    format!("{open} {}", self.lark.terminal(&format!("{text} {}", words.exact(&end, space))))
                })
            } else {
                let value = self.value(property, (!is_only).then_some(&kinds));
                ends.map(|(end, space)| {
                    format!("{open} {value} {}", self.lark.text(&words.exact(&end, space)))
                })
            });
        }
        rules
    }

    /// The forms that look different, each with its types, and whether those are all that the property has.
    fn forms(&self, property: &'a Json) -> Vec<(&'a Form, Vec<&'a str>, bool)> {
        let types = schema::types(property, self.root);
        let mut groups: Vec<(&Form, Vec<&str>)> = vec![];
        for &kind in if types.is_empty() { &ALL_TYPES[..] } else { &types } {
            let form = self.elements.form(kind);
            match groups.iter_mut().find(|(other, _)| other.looks_like(form)) {
                Some((_, kinds)) => kinds.push(kind),
                None => groups.push((form, vec![kind])),
            }
        }
        let is_only = groups.len() == 1;
        groups.into_iter().map(|(form, kinds)| (form, kinds, is_only)).collect()
    }

    /// The alternatives that a schema has for a type, or itself.
    fn options(&self, property: &'a Json, kind: &str) -> Vec<&'a Json> {
        let resolved = schema::resolve(property, self.root);
        let options = schema::alternatives(resolved).filter(|_| resolved.get("pattern").is_none());
        let options =
            options.unwrap_or(std::slice::from_ref(resolved)).iter().filter(|option| **option != false);
        let may_be = |option: &&Json| {
            let types = schema::types(option, self.root);
            types.is_empty() || types.contains(&kind)
        };
        options.map(|option| schema::resolve(option, self.root)).filter(may_be).collect()
    }

    fn strings(&self, property: &'a Json) -> String {
        either(self.options(property, "string").into_iter().map(bare_string))
    }

    /// One that is no bare string. It is JSON unless its members are elements.
    fn value(&mut self, property: &'a Json, kinds: Option<&Vec<&str>>) -> String {
        if self.elements.item_key.is_some() {
            let shaped =
                |(kind, key)| self.options(property, kind).into_iter().filter(move |it| it[key].is_object());
            let shaped =
                Vec::from_iter([("array", "items"), ("object", "properties")].into_iter().flat_map(shaped));
            if !shaped.is_empty() {
                return either(shaped.into_iter().map(|schema| self.rule(schema)));
            }
        }
        let part =
            kinds.map_or_else(|| property.clone(), |kinds| json!({ "allOf": [property], "type": kinds }));
        self.lark.json(schema::standalone(part, self.root))
    }

    fn rule(&mut self, schema: &'a Json) -> String {
        let name = self.rules.entry(schema).or_insert_with(|| {
            let name = self.lark.name();
            self.undefined.push((name.clone(), schema));
            name
        });
        name.clone()
    }

    fn members(&mut self, schema: &'a Json) -> String {
        if let Some(key) = self.elements.item_key.as_ref().filter(|_| schema["items"].is_object()) {
            return repeated(&self.member(key, &schema["items"]), "", schema);
        }
        let member =
            |(key, property, is_required)| self.member(key, property) + if is_required { "" } else { "?" };
        properties(schema).into_iter().map(member).chain([literal("")]).collect::<Vec<_>>().join(" ")
    }

    fn member(&mut self, key: &str, property: &'a Json) -> String {
        let (words, form) = (Words { name: self.name, key }, self.elements.form("integer"));
        let (open, close) = (words.exact(&form.open, &form.space), words.exact(&form.close, ""));
        let types = schema::types(property, self.root);
        let body = if types.is_empty() || types.contains(&"string") {
            let start = literal(spell(self.start).trim_start());
            let text = format!("({} & ~({ANY} {start} {ANY})) {close}", self.strings(property));
            self.lark.terminal(&text)
        } else {
            format!("{} {}", self.value(property, None), self.lark.text(&close))
        };
        format!("({} {body})", self.lark.text(&open))
    }
}
