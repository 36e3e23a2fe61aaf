//! Gives the bare text of an element its type, from the tool's schema.

use serde_json::Value as Json;

use super::literal::Literal;
use super::pattern::Pattern;
use super::scan::{self, Cursor};
use super::syntax::Elements;
use crate::text::schema;

/// Elements within elements are text beyond this depth.
const MAX_DEPTH: usize = 32;

/// The schema of a value, within that of its tool.
#[derive(Clone, Copy)]
pub(super) struct Expected<'a> {
    schema: &'a Json,
    root: &'a Json,
}

impl<'a> Expected<'a> {
    pub fn new(root: &'a Json) -> Self {
        Self { schema: root, root }
    }

    pub fn property(self, key: &str) -> Self {
        let listed = self.part(|schema| &schema["properties"][key]);
        if listed.schema.is_null() { self.part(|schema| &schema["additionalProperties"]) } else { listed }
    }

    /// Whether the schema lists `key`, or no keys at all.
    pub fn foresees(self, key: &str) -> bool {
        self.part(|schema| &schema["properties"]).schema.is_null() || !self.property(key).schema.is_null()
    }

    /// What `find` gives for the schema, or else for one of its alternatives.
    fn part(self, find: impl Fn(&'a Json) -> &'a Json) -> Self {
        let own = schema::resolve(self.schema, self.root);
        let options = schema::alternatives(own).into_iter().flatten();
        let mut found = [own].into_iter().chain(options).map(|it| find(schema::resolve(it, self.root)));
        Self { schema: found.find(|part| part.is_object()).unwrap_or(&Json::Null), ..self }
    }

    /// None means any.
    fn types(self) -> Vec<&'a str> {
        schema::types(self.schema, self.root)
    }

    pub fn is_string(self) -> bool {
        let types = self.types();
        !types.is_empty() && types.iter().all(|&kind| kind == "string")
    }

    /// The JSON of `text`. It is a string unless it spells something else that fits.
    pub fn json(self, text: &str, elements: &Elements) -> String {
        self.json_within(text, elements, 0)
    }

    fn json_within(self, text: &str, elements: &Elements, depth: usize) -> String {
        let types = self.types();
        let fits = |(_, value): &(String, Json)| match schema::type_of(value) {
            "string" => false,
            _ if !types.contains(&"string") => true,
            kind => types.contains(&kind) || kind == "integer" && types.contains(&"number"),
        };
        let nested = || self.nested(text, elements, depth).filter(|_| !self.is_string());
        let json = Literal::whole(text).filter(fits).map(|(json, _)| json).or_else(nested);
        json.unwrap_or_else(|| Json::from(text).to_string())
    }

    /// An array or an object whose members are elements.
    fn nested(self, text: &str, elements: &Elements, depth: usize) -> Option<String> {
        let item_key = elements.item_key.as_ref().filter(|_| depth < MAX_DEPTH)?;
        let form = elements.form("integer");
        let members = members(text, &form.open, &form.close)?;
        let types = self.types();
        let is_array = match (types.contains(&"array"), types.contains(&"object")) {
            _ if members.is_empty() && (types.is_empty() || types.contains(&"string")) => return None,
            (false, false) if members.is_empty() => return Some("null".into()),
            (false, true) => false,
            _ => members.iter().all(|(key, _)| key == item_key),
        };
        let member = |&(key, text): &(&str, &str)| match is_array {
            true => self.part(|schema| &schema["items"]).json_within(text, elements, depth + 1),
            false => {
                format!("{}: {}", Json::from(key), self.property(key).json_within(text, elements, depth + 1))
            }
        };
        let joined = members.iter().map(member).collect::<Vec<_>>().join(", ");
        Some(if is_array { format!("[{joined}]") } else { format!("{{{joined}}}") })
    }
}

/// The key and text of each element, if `text` holds nothing else.
fn members<'a>(text: &'a str, open: &Pattern, close: &Pattern) -> Option<Vec<(&'a str, &'a str)>> {
    let mut members = vec![];
    let mut cursor = Cursor::new(text, true);
    while !cursor.is_at_end().ok()? {
        let start = cursor.follow(open).ok()??;
        let (mut depth, mut end) = (1, start.at);
        cursor = start;
        while depth > 0 {
            let (length, seen) = scan::find(cursor, |place| {
                let inner = place.exactly(open)?.filter(|inner| inner.key == start.key);
                Ok(place.marker(close, 0)?.map(|after| (after, -1)).or(inner.map(|after| (after, 1))))
            });
            let (after, change) = seen.ok()??;
            (end, cursor) = (cursor.at + length, after);
            depth += change;
        }
        members.push((start.key, &text[start.at..end]));
    }
    Some(members)
}
