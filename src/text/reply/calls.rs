//! Reads the body of one call as it streams.

use std::collections::HashMap;

use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::Tool;
use super::elements::{ElementReader, Setting};
use super::literal::Literal;
use super::scan::{Cursor, Decided};
use super::syntax::{Body, CallSyntax, Object};
use super::values::Expected;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Call {
    pub name: String,
    pub arguments: String,
}

/// It looks at each byte once, however often it is asked.
#[derive(Debug, Default)]
pub(super) struct CallReader {
    /// From the opener. Empty if the body holds it.
    name: String,
    /// Of the text from the opener on.
    pub read_bytes: usize,
    json: String,
    literal: Literal,
    elements: ElementReader,
}

impl CallReader {
    pub fn new(name: &str, opener_bytes: usize) -> Self {
        Self { name: name.into(), read_bytes: opener_bytes, ..Self::default() }
    }

    /// Goes on in `text`, which starts with the opener. `None` if the call is malformed.
    pub fn read(
        &mut self,
        text: Cursor<'_>,
        calls: &CallSyntax,
        tools: &[Tool],
        takes_first_end: &mut bool,
    ) -> Decided<Option<Call>> {
        let mut cursor = text.skip(self.read_bytes);
        let is_complete = match &calls.body {
            Body::Elements(elements) => {
                let tool = tools.iter().find(|tool| tool.name == self.name);
                let arguments = Expected::new(tool.map_or(&Json::Null, |tool| &tool.parameters));
                let setting = Setting { calls, elements, tools, arguments };
                self.elements.read(&mut cursor, setting, takes_first_end, &mut self.json)
            }
            // A mere mention of an opener holds nothing back.
            _ if self.json.is_empty() && cursor.after_space()?.peek()? != Some('{') => Ok(false),
            Body::Quoted(quote) => self.literal.read(&mut cursor, Some(quote), &mut self.json),
            Body::Json | Body::Object(_) => self.literal.read(&mut cursor, None, &mut self.json),
        };
        self.read_bytes = cursor.at - text.at;
        Ok(match &calls.body {
            _ if !is_complete? => None,
            Body::Object(object) => named_object(&self.json, object),
            _ => Call::new(&self.name, &self.json),
        })
    }

    /// The call so far, once its arguments have begun. They start as those of the whole will.
    pub fn begun(&self, calls: &CallSyntax) -> Option<Call> {
        let call = match &calls.body {
            Body::Object(object) => {
                let mut cursor = Cursor::new(&self.json, false).follow(&object.head).ok()??;
                let mut arguments = String::new();
                // Whether they are complete makes no difference.
                let _ = Literal::default().read(&mut cursor, None, &mut arguments);
                Call { name: cursor.name.into(), arguments }
            }
            _ => Call { name: self.name.clone(), arguments: self.json.clone() },
        };
        call.arguments.starts_with('{').then_some(call)
    }
}

impl Call {
    fn new(name: &str, arguments: &str) -> Option<Self> {
        let (name, arguments) = (name.trim(), arguments.trim());
        let is_object = serde_json::from_str(arguments).is_ok_and(|json: Json| json.is_object());
        (is_object && Tool::is_name(name)).then(|| Self { name: name.into(), arguments: arguments.into() })
    }
}

/// Models also change the order of the keys, leave empty arguments out, write them as a string, or use the key that
/// another family has for them.
fn named_object(text: &str, object: &Object) -> Option<Call> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let (name, arguments) = match &object.keys {
        Some(keys) => {
            let mut given =
                [&keys.arguments, "arguments", "parameters"].into_iter().map(|key| fields.get(key));
            (serde_json::from_str(fields.get(&keys.name)?.get()).ok()?, given.find_map(|value| value))
        }
        None => {
            fields.iter().next().filter(|_| fields.len() == 1).map(|(name, it)| (name.clone(), Some(it)))?
        }
    };
    let Some(arguments) = arguments else { return Call::new(&name, "{}").filter(|_| fields.len() == 1) };
    let as_string: Option<String> = serde_json::from_str(arguments.get()).ok();
    Call::new(&name, as_string.as_deref().unwrap_or(arguments.get()))
}
