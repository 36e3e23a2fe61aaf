//! A request's JSON object. Typed structs take their fields out of it, so that errors name the field, and so that
//! what nothing took is known.

use std::collections::{BTreeSet, HashSet};

use serde::de::{DeserializeOwned, Deserializer};
use serde_aux::serde_introspection::serde_introspect;
use serde_json::{Map, Value};

use crate::body::{self, Input};
use crate::error::{ApiError, Result};

/// Fields that only describe a request, or its sender.
const LABELS: &[&str] =
    &["model", "user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier"];

pub type Object = Map<String, Value>;

pub struct Fields {
    object: Map<String, Value>,
    input: Option<Input>,
    read: HashSet<&'static str>,
    ignored_inside: BTreeSet<String>,
    pub names: Names,
}

/// What this request calls the fields that the library knows by other names.
#[derive(Clone, Default)]
pub struct Names(Vec<(&'static str, &'static str)>);

/// A parameter that cannot be honoured: its name, the values (as JSON) that ask for nothing, and the remedy.
pub type Refusal = (&'static str, &'static [&'static str], &'static str);

impl Fields {
    /// `input` names the field for [`Self::take_input`].
    pub fn parse(body: &[u8], input: Option<&str>) -> Result<Self> {
        let (object, input) = body::parse(body, input)?;
        let read = LABELS.iter().copied().collect();
        Ok(Self { object, input, read, ignored_inside: BTreeSet::new(), names: Names::default() })
    }

    /// The protocol's field of text or token ids, which has this name.
    pub(crate) fn take_input(&mut self, name: &str) -> Result<Input> {
        required(name, self.input.take())
    }

    /// Takes out the fields of the struct `T`. `null` counts as absent.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        let members = serde_introspect::<T>().iter().filter_map(|&name| self.object.shift_remove_entry(name));
        typed("", Value::Object(members.filter(|(_, value)| !value.is_null()).collect()))
    }

    /// For a protocol that has another name or place for a field.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        self.object.insert(name.into(), value.into());
    }

    fn value(&mut self, name: &'static str) -> Option<&Value> {
        self.read.insert(name);
        self.object.get(name).filter(|value| !value.is_null())
    }

    pub fn refuse(&mut self, refusals: &[Refusal]) -> Result<()> {
        for &(name, harmless, remedy) in refusals {
            let Some(value) = self.value(name) else { continue };
            let equals = |json: &&str| match value.as_f64() {
                Some(number) => json.parse() == Ok(number),
                None => serde_json::from_str::<Value>(json).is_ok_and(|other| other == *value),
            };
            if !harmless.iter().any(equals) {
                return Err(ApiError::unsupported(name, format!("`{name}` is not supported. {remedy}")));
            }
        }
        Ok(())
    }

    /// For fields that could not change the reply.
    pub fn accept(&mut self, names: &[&'static str]) {
        self.read.extend(names);
    }

    /// For a hint within a field that was read.
    pub fn ignore(&mut self, path: impl Into<String>) {
        self.ignored_inside.insert(path.into());
    }

    /// The request's own fields that nothing read.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        let unread =
            self.object.iter().filter(|(name, value)| !value.is_null() && !self.read.contains(&name[..]));
        unread.map(|(name, _)| name.as_str())
    }

    /// All that had no effect.
    pub fn ignored(&self) -> impl Iterator<Item = &str> {
        self.unknown().chain(self.ignored_inside.iter().map(String::as_str))
    }
}

impl Names {
    pub fn add(&mut self, in_library: &'static str, in_request: &'static str) {
        self.0.push((in_library, in_request));
    }

    pub fn apply(&self, mut error: ApiError) -> ApiError {
        let root = error.field.as_deref().and_then(|path| path.split(['.', '[']).next());
        if let Some((_, name)) = self.0.iter().rfind(|(in_library, _)| Some(*in_library) == root) {
            error.field = Some(name.to_string());
        }
        error
    }
}

/// Reads the value that lies at `path` in the request.
pub fn typed<'de, T: DeserializeOwned>(path: &str, value: impl Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let inside = error.path().to_string();
        let joint = if path.is_empty() || inside.starts_with('[') { "" } else { "." };
        let path = if inside == "." { path.into() } else { format!("{path}{joint}{inside}") };
        ApiError::invalid(path, in_json_words(error.inner().to_string()))
    })
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| ApiError::invalid(name, "this field is missing. Add it to the request"))
}

pub fn count_within(name: &str, count: Option<i64>, least: usize, most: usize) -> Result<Option<usize>> {
    let within = |count: i64| {
        let checked = usize::try_from(count).ok().filter(|count| (least..=most).contains(count));
        checked.ok_or_else(|| ApiError::invalid(name, format!("it is {count}. Use {least} to {most}")))
    };
    count.map(within).transpose()
}

/// serde speaks of Rust's types.
fn in_json_words(message: String) -> String {
    let words = [
        ("f32", "a number"),
        ("i64", "a whole number"),
        ("u32", "a whole number, 0 or more"),
        ("usize", "a whole number, 0 or more"),
        ("a sequence", "an array"),
        ("a map", "an object"),
    ];
    match message.rsplit_once(", expected ") {
        Some((found, wanted)) => {
            let known = words.iter().find(|(rust, _)| *rust == wanted).map(|(_, json)| *json);
            let is_object = wanted.starts_with("struct ") || wanted.starts_with("internally tagged");
            format!("{found}. Use {}", known.unwrap_or(if is_object { "an object" } else { wanted }))
        }
        None => message,
    }
}
