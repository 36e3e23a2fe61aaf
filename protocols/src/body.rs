//! Parses a request's body within limits. A [`Value`] takes about a hundred bytes however short its text, so the
//! body's size alone would allow gigabytes.

use std::cell::Cell;
use std::fmt;

use http::StatusCode;
use sconce::replace_lone_surrogates;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::{ApiError, Result};

/// Templates and schemas are walked recursively.
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 1 << 17;
/// The token ids of prompts do not count as values, as they take four bytes each.
const MAX_IDS: usize = 1 << 22;

/// A value in a field that holds text or token ids.
pub enum Input {
    Text(String),
    /// A run of ids in a list.
    Ids(Vec<u32>),
    List(Vec<Input>),
    Other(Value),
}

impl Input {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Ids(_) | Self::Other(_) => false,
        }
    }
}

/// Gives the body's fields, and apart from them the one named `input`.
pub fn parse(body: &[u8], input: Option<&str>) -> Result<(Map<String, Value>, Option<Input>)> {
    let body = replace_lone_surrogates(body);
    let counts = Counts::default();
    let mut json = serde_json::Deserializer::from_slice(&body);
    let fields = json.deserialize_map(Body { input, seed: Seed { counts: &counts, depth: 1 } });
    fields.and_then(|fields| json.end().map(|()| fields)).map_err(|cause| match counts.excess.take() {
        Some((code, message)) => refuse(code, message),
        None if cause.is_data() => {
            refuse("invalid_json", "the body is not a JSON object. Send {\"name\": value, …}".into())
        }
        None => refuse("invalid_json", format!("the body is not JSON: {cause}. Send one JSON object")),
    })
}

/// Holds JSON that came within strings, such as calls' arguments, to the limits of a body. Whoever reads it reports
/// its other faults.
pub fn check_quoted<'a>(texts: impl Iterator<Item = &'a str>) -> Result<()> {
    let counts = Counts::default();
    for text in texts {
        let text = replace_lone_surrogates(text.as_bytes());
        _ = Seed { counts: &counts, depth: 0 }.deserialize(&mut serde_json::Deserializer::from_slice(&text));
    }
    counts.excess.take().map_or(Ok(()), |(code, message)| Err(refuse(code, message)))
}

fn refuse(code: &'static str, message: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, code, message)
}

#[derive(Default)]
struct Counts {
    values: Cell<usize>,
    ids: Cell<usize>,
    /// The code and the message for the limit that ended the parsing.
    excess: Cell<Option<(&'static str, String)>>,
}

impl Counts {
    fn refuse<T, E: de::Error>(&self, code: &'static str, message: String) -> Result<T, E> {
        self.excess.set(Some((code, message)));
        Err(E::custom(code))
    }

    fn add<E: de::Error>(&self, count: &Cell<usize>, most: usize, what: &str) -> Result<(), E> {
        if count.replace(count.get() + 1) < most {
            return Ok(());
        }
        self.refuse(
            "too_many_values",
            format!("the body has more than {most} {what}. Send fewer in one request"),
        )
    }

    fn add_value<E: de::Error>(&self) -> Result<(), E> {
        self.add(&self.values, MAX_VALUES, "JSON values")
    }
}

/// Reads a value that lies within `depth` lists and objects.
#[derive(Clone, Copy)]
struct Seed<'a> {
    counts: &'a Counts,
    depth: usize,
}

impl Seed<'_> {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth < MAX_DEPTH {
            return Ok(Self { depth: self.depth + 1, ..self });
        }
        self.counts.refuse(
            "invalid_json",
            format!("the body is nested more than {MAX_DEPTH} levels deep. Flatten it"),
        )
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        self.counts.add_value()?;
        json.deserialize_any(self)
    }
}

/// The visitor's methods for all but lists and objects, which go through [`Value`].
macro_rules! visit_scalars {
    () => {
        visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Value::Null.into())
        }

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a value")
        }
    };
    ($($method:ident: $scalar:ty),+) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Self::Value, E> {
            Ok(Value::from(scalar).into())
        }
    )+};
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Value;

    visit_scalars!();

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        let mut items = vec![];
        while let Some(item) = list.next_element_seed(inner)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        let mut members = Map::new();
        while let Some(name) = object.next_key()? {
            members.insert(name, object.next_value_seed(inner)?);
        }
        Ok(Value::Object(members))
    }
}

impl From<Value> for Input {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text),
            other => Self::Other(other),
        }
    }
}

#[derive(Clone, Copy)]
struct InputSeed<'a>(Seed<'a>);

impl<'de> DeserializeSeed<'de> for InputSeed<'_> {
    type Value = Input;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Input, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for InputSeed<'_> {
    type Value = Input;

    visit_scalars!();

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Input, A::Error> {
        let counts = self.0.counts;
        let inner = Self(self.0.inner()?);
        let mut items = vec![];
        while let Some(item) = list.next_element_seed(inner)? {
            let id = match &item {
                Input::Other(value) => value.as_u64().and_then(|id| u32::try_from(id).ok()),
                _ => None,
            };
            if let (Some(id), Some(Input::Ids(run))) = (id, items.last_mut()) {
                counts.add(&counts.ids, MAX_IDS, "token ids")?;
                run.push(id);
            } else {
                counts.add_value()?;
                items.push(id.map_or(item, |id| Input::Ids(vec![id])));
            }
        }
        Ok(Input::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Input, A::Error> {
        self.0.visit_map(object).map(Input::Other)
    }
}

struct Body<'a> {
    input: Option<&'a str>,
    seed: Seed<'a>,
}

impl<'de> Visitor<'de> for Body<'_> {
    type Value = (Map<String, Value>, Option<Input>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut fields = Map::new();
        let mut input = None;
        while let Some(name) = object.next_key::<String>()? {
            if self.input == Some(&name) {
                input = Some(object.next_value_seed(InputSeed(self.seed))?);
            } else {
                fields.insert(name, object.next_value_seed(self.seed)?);
            }
        }
        Ok((fields, input.filter(|input| !matches!(input, Input::Other(Value::Null)))))
    }
}
