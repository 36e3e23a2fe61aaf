//! Reads the text files that lie beside a folder's weights.

use std::fmt::Display;

use serde_json::Value as Json;

use crate::error::{Error, Result, error};
use crate::format::{Checkpoint, read_text};

/// Lends a file's text to `parse`, if the file exists.
pub(super) fn parse<T>(
    checkpoint: &Checkpoint,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<Option<T>> {
    let Some(file) = checkpoint.side_files.get(name) else { return Ok(None) };
    read_text(&**file).and_then(|text| parse(&text)).map(Some).map_err(|error| error.about(name))
}

/// A small JSON file, or null if it does not exist.
pub(super) fn json(checkpoint: &Checkpoint, name: &str) -> Result<Json> {
    Ok(parse(checkpoint, name, |text| serde_json::from_str(text).map_err(damaged))?.unwrap_or_default())
}

pub(super) fn damaged(cause: impl Display) -> Error {
    error!(InvalidModel, "the file is damaged ({cause}). Download it again")
}
