//! Writes a grammar in llguidance's dialect of Lark.
//!
//! Its lexer is greedy and never goes back. So whatever can be a terminal is one, and a marker that ends free
//! text is part of a lazy one.

use serde_json::{Value as Json, json};

/// Any text, as a terminal.
pub(super) const ANY: &str = "/(?s:.*)/";

/// Between the parts of JSON. It is bounded, or a small model would never leave it.
const JSON_SPACE: &str = r"[ \t]{1,2}|\n{1,2}[ \t]{0,20}";

#[derive(Default)]
pub(super) struct Lark {
    definitions: String,
    names: usize,
}

impl Lark {
    /// For a rule that [`Self::define`] will give.
    pub fn name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.definitions.extend([name, ": ", body, "\n"]);
    }

    pub fn rule(&mut self, body: &str) -> String {
        let name = self.name();
        self.define(&name, body);
        name
    }

    pub fn terminal(&mut self, body: &str) -> String {
        let name = self.name().to_uppercase();
        self.define(&name, body);
        name
    }

    /// A terminal, or the empty text, which cannot be one.
    pub fn text(&mut self, body: &str) -> String {
        if body == literal("") { body.into() } else { self.terminal(body) }
    }

    /// A terminal that ends at its first match, whatever else could go on.
    pub fn lazy(&mut self, body: &str) -> String {
        let name = self.name();
        self.define(&format!("{name}[lazy]"), body);
        name
    }

    /// `schema` is lowered, and an object.
    pub fn json(&mut self, mut schema: Json) -> String {
        schema["x-guidance"] = json!({ "whitespace_pattern": JSON_SPACE });
        self.rule(&format!("%json {schema}"))
    }

    pub fn finish(mut self, start: &str) -> String {
        self.define("start", start);
        self.definitions
    }
}

pub(super) fn literal(text: &str) -> String {
    Json::from(text).to_string().replace('\x7F', "\\u007f")
}

/// `\d` and `\w` are ASCII, as in JSON Schema.
pub(super) fn regex(pattern: &str) -> String {
    let mut written = String::new();
    let mut is_escaped = false;
    for letter in pattern.chars() {
        match (is_escaped, letter) {
            (false, '\\') => {}
            (true, 'd') => written += "[0-9]",
            (true, 'D') => written += "[^0-9]",
            (true, 'w') => written += "[0-9A-Za-z_]",
            (true, 'W') => written += "[^0-9A-Za-z_]",
            (_, '/' | '\n' | '\r') => written += &format!("\\x{:02x}", u32::from(letter)),
            (true, _) => written.extend(['\\', letter]),
            (false, _) => written.push(letter),
        }
        is_escaped = !is_escaped && letter == '\\';
    }
    match () {
        // Lark can write neither. A backslash at the end has to stay an error.
        () if is_escaped => format!("/{written}\\x/"),
        () if written.is_empty() => literal(""),
        () => format!("/{written}/"),
    }
}

/// A terminal for any text that holds none of `markers`.
pub(super) fn text_without(markers: &[&str]) -> String {
    let markers: Vec<String> = markers.iter().map(|marker| literal(marker)).collect();
    format!("({ANY} & ~({ANY} ({}) {ANY}))", markers.join(" | "))
}

pub(super) fn either(alternatives: impl IntoIterator<Item = String>) -> String {
    format!("({})", alternatives.into_iter().collect::<Vec<_>>().join(" | "))
}
