//! What the public API cannot set up. tests/engine has the rest.

mod masks;
mod overlap;
mod refusals;
mod streaming;

use std::fs;
use std::path::Path;

use crate::{Model, ModelOptions};

/// A tiny model. Only `llama3` has room for the tokenizer of `ascii`.
fn model(folders: &[&str]) -> Model {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let files = folders.iter().flat_map(|folder| fs::read_dir(fixtures.join(folder)).unwrap());
    let read = |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap());
    Model::from_files(files.map(Result::unwrap).map(read), &ModelOptions::default()).unwrap()
}

fn model_with_text() -> Model {
    model(&["models/llama3/folder", "ascii"])
}
