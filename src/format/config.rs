//! The JSON files of a Hugging Face folder, and their flattening into metadata.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::{Array, Metadata, Storage, Value, impostor, read_text};
use crate::error::{Result, error};

/// Reads JSON as Python or a Windows editor may have written it.
pub(super) fn read<T: DeserializeOwned>(file: &dyn Storage) -> Result<T> {
    if let Some(error) = impostor::failed_download(&impostor::head(file)?) {
        return Err(error);
    }
    let text = read_text(file)?;
    serde_json::from_str(&text)
        .or_else(|_| serde_json::from_slice(&quote_non_finite(text.as_bytes())))
        .map_err(|cause| {
            let state = if cause.is_eof() { "truncated" } else { "corrupt" };
            error!(InvalidModel, "the file is {state}: {cause}. Mend its JSON, or download it again")
        })
}

/// Python writes `Infinity` and `NaN`, which JSON lacks. As texts they parse, and are refused only
/// if a model asks for them as numbers.
fn quote_non_finite(mut json: &[u8]) -> Vec<u8> {
    const WORDS: [&[u8]; 3] = [b"-Infinity", b"Infinity", b"NaN"];
    let mut quoted = Vec::new();
    let mut in_string = false;
    while let Some(&byte) = json.first() {
        if !in_string && let Some(word) = WORDS.into_iter().find(|word| json.starts_with(word)) {
            quoted.extend([b"\"", word, b"\""].concat());
            json = &json[word.len()..];
            continue;
        }
        in_string ^= byte == b'"';
        let (taken, rest) = json.split_at(if byte == b'\\' { json.len().min(2) } else { 1 });
        quoted.extend(taken);
        json = rest;
    }
    quoted
}

/// Adds the members of `object`, with `prefix` before each key. The items of a list that is not all
/// flags, numbers or texts go under their indices (`layers.0.kind`).
pub(super) fn flatten(object: &Map<String, Json>, prefix: &str, metadata: &mut Metadata) {
    for (key, json) in object {
        insert(format!("{prefix}{key}"), json, metadata);
    }
}

fn insert(key: String, json: &Json, metadata: &mut Metadata) {
    let value = match json {
        Json::Null => Some(Value::Null),
        Json::Bool(flag) => Some(Value::Bool(*flag)),
        Json::Number(number) => number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float)),
        Json::String(text) => Some(Value::String(text.clone())),
        Json::Object(object) => return flatten(object, &format!("{key}."), metadata),
        Json::Array(items) => uniform_array(items).map(Value::Array).or_else(|| {
            for (index, item) in items.iter().enumerate() {
                insert(format!("{key}.{index}"), item, metadata);
            }
            None
        }),
    };
    metadata.0.extend(value.map(|value| (key, value)));
}

fn uniform_array(items: &[Json]) -> Option<Array> {
    fn all<T>(items: &[Json], convert: impl Fn(&Json) -> Option<T>) -> Option<Vec<T>> {
        items.iter().map(convert).collect()
    }
    all(items, Json::as_i64)
        .map(Array::Int)
        .or_else(|| all(items, Json::as_f64).map(Array::Float))
        .or_else(|| all(items, Json::as_bool).map(Array::Bool))
        .or_else(|| all(items, |item| item.as_str().map(String::from)).map(Array::String))
}
