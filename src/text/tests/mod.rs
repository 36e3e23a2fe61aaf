//! The expected values come from tests/oracle/text_fixtures.py.

mod builtin;
mod chat;
mod conversations;
mod conversion;
mod deriving;
mod encoding;
mod families;
mod grammars;
mod infill;
mod loading;
mod repairs;
mod replies;
mod round_trips;
mod schemas;
mod streaming;
mod whole;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;

use super::{EncodeOptions, Tokenizer};
use crate::format::{Checkpoint, Value};
use crate::{ErrorKind, Result};

/// These exist both as a folder and as a GGUF file.
const TWINS: [&str; 6] = ["llama3", "qwen2", "smollm", "llama2", "gemma3", "gemma4"];
const FOLDERS_ONLY: [&str; 2] = ["mistral", "unusual"];

const WITHOUT_BOS: EncodeOptions = EncodeOptions { add_bos: false, parse_special: true, context: None };
const AS_PLAIN_TEXT: EncodeOptions = EncodeOptions { parse_special: false, ..WITHOUT_BOS };

fn every_model() -> impl Iterator<Item = String> {
    let folders = TWINS.into_iter().chain(FOLDERS_ONLY).map(str::to_owned);
    folders.chain(TWINS.map(|name| format!("{name}.gguf")))
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/text").join(name)
}

fn open(name: &str) -> Checkpoint {
    Checkpoint::open_vocabulary(&fixture(name)).unwrap()
}

fn load(name: &str) -> Tokenizer {
    Tokenizer::from_checkpoint(&open(name), None).unwrap()
}

fn expected(name: &str) -> Json {
    serde_json::from_slice(&std::fs::read(fixture(name).with_extension("json")).unwrap()).unwrap()
}

fn list(json: &Json) -> &[Json] {
    json.as_array().filter(|list| !list.is_empty()).unwrap()
}

fn ids(json: &Json) -> Vec<u32> {
    serde_json::from_value(json.clone()).unwrap()
}

fn id(tokenizer: &Tokenizer, token: &str) -> u32 {
    tokenizer.vocabulary.id(token).unwrap()
}

fn with_key(mut checkpoint: Checkpoint, key: &str, value: Value) -> Checkpoint {
    checkpoint.metadata.0.insert(key.to_owned(), value);
    checkpoint
}

fn with_file(mut checkpoint: Checkpoint, name: &str, text: &str) -> Checkpoint {
    checkpoint.side_files.insert(name.to_owned(), Arc::new(text.as_bytes().to_vec()));
    checkpoint
}

fn with_edited_file(folder: &str, name: &str, edit: impl FnOnce(&mut Json)) -> Checkpoint {
    let mut json = expected(&format!("{folder}/{name}"));
    edit(&mut json);
    with_file(open(folder), name, &json.to_string())
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, mention: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(mention), "{error:?}");
}
