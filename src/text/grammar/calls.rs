//! The grammar of a reply's calls.

use serde_json::{Value as Json, json};

use super::elements::ElementWriter;
use super::lark::{Lark, either, literal};
use super::patterns::{Words, led_by};
use super::quoted::QuotedWriter;
use crate::text::reply::pattern::{Kind, Lexeme};
use crate::text::reply::syntax::{Body, CallSyntax, Object};
use crate::text::schema;

pub(super) struct CallWriter<'a> {
    syntax: &'a CallSyntax,
    /// Each tool's name and lowered schema, and the rule for its arguments and the call's tail.
    tools: Vec<(&'a str, &'a Json, String)>,
    /// The rule for all that follows the first call.
    rest: String,
}

impl<'a> CallWriter<'a> {
    pub fn new(
        lark: &mut Lark,
        syntax: &'a CallSyntax,
        tools: &[(&'a str, &'a Json)],
        allows_more: bool,
    ) -> Self {
        let tools =
            tools.iter().map(|&(name, schema)| (name, schema, body(lark, syntax, name, schema))).collect();
        let mut writer = Self { syntax, tools, rest: String::new() };
        let joints = syntax.joints.iter().filter(|_| allows_more);
        let more = Vec::from_iter(
            joints.map(|joint| writer.call(lark, &joint[syntax.tail_length..], &syntax.later_space, None)),
        );
        let more = if more.is_empty() { String::new() } else { format!("{}*", either(more)) };
        let exact = |lexemes: &[Lexeme], space| Words::default().exact(lexemes, space);
        let own = lark.text(&exact(&syntax.closing[syntax.tail_length..syntax.own_length], ""));
        // Which of the tags at the end of a turn the model stops at may not be known.
        let rest = &syntax.closing[syntax.own_length..];
        let parts = (0..rest.len()).filter(|&at| rest[at].is_tag()).map(|at| exact(&rest[..=at], ""));
        let ending =
            lark.text(&parts.chain([exact(rest, &syntax.last_space)]).collect::<Vec<_>>().join(" | "));
        writer.rest = lark.rule(&format!("{more} {own} {ending}?"));
        writer
    }

    /// All calls, from this end of the first one's opener on. If it is all of the opener, `lead` is the terminal for
    /// the white space before it, and no content may start as it does.
    pub fn after(&self, lark: &mut Lark, opener: &[Lexeme], lead: Option<&str>) -> String {
        format!("{} {}", self.call(lark, opener, &self.syntax.space, lead), self.rest)
    }

    /// The same without an opener. All of the first is JSON, so that the lexer can leave open whether it is a call or
    /// constrained content.
    pub fn bare(&self, lark: &mut Lark) -> String {
        let Body::Object(object) = &self.syntax.body else { return self.after(lark, &[], None) };
        let calls = self.tools.iter().map(|(name, parameters, _)| {
            let properties = match &object.keys {
                Some(keys) => json!({ &keys.name: { "const": name }, &keys.arguments: parameters }),
                None => json!({ *name: parameters }),
            };
            let required = Vec::from_iter(properties.as_object().into_iter().flat_map(|fields| fields.keys()));
            let call = json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
            lark.json(schema::standalone(call, parameters))
        });
        let first = either(calls);
        format!("{first} {} {}", lark.text(&Words::default().exact(self.syntax.tail(), "")), self.rest)
    }

    fn call(&self, lark: &mut Lark, opener: &[Lexeme], space: &str, lead: Option<&str>) -> String {
        let (head, space) = match &self.syntax.body {
            Body::Object(object) => ([opener, &led_by(space, &object.head)].concat(), &*object.space),
            _ => (opener.to_vec(), space),
        };
        let calls = self.tools.iter().map(|(name, _, body)| {
            let head = Words { name, key: "" }.exact(&head, space);
            let head = match lead {
                Some(lead) => lark.lazy(&format!("{lead} {head}")),
                None => lark.text(&head),
            };
            format!("{head} {body}")
        });
        let calls = either(calls);
        lark.rule(&calls)
    }
}

fn body(lark: &mut Lark, syntax: &CallSyntax, name: &str, schema: &Json) -> String {
    let words = Words { name, key: "" };
    let tail = words.exact(syntax.tail(), "");
    let body = match &syntax.body {
        Body::Json => format!("{} {}", lark.json(schema.clone()), lark.text(&tail)),
        Body::Quoted(quote) => {
            format!("{} {}", QuotedWriter::new(lark, schema, quote).write(), lark.text(&tail))
        }
        Body::Object(object) => {
            format!(
                "{} {}",
                lark.json(schema.clone()),
                lark.text(&format!("{} {tail}", object_end(object, words)))
            )
        }
        Body::Elements(elements) => ElementWriter::new(lark, elements, name, schema).write(syntax.tail()),
    };
    lark.rule(&body)
}

/// A model need not write the id that its template has after the arguments.
fn object_end(object: &Object, words: Words<'_>) -> String {
    let is_optional = object.tail.has(Kind::Id) && !object.tail.has(Kind::Name);
    either([words.exact(&object.tail, "")].into_iter().chain(is_optional.then(|| literal("}"))))
}
