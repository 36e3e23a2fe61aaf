//! What downloads share with the command: the meaning of a hub name, and checksums.

use sconce_hub::name::ModelName;
use sconce_hub::selection::Selection;
use sconce_hub::{Need, Sizes};
use sha2::{Digest, Sha256};
use wasm_bindgen::prelude::*;

use crate::failure::{Failure, Result};

/// The `owner/name` of a hub name, or nothing for any other text.
#[wasm_bindgen(js_name = repositoryOf)]
pub fn repository_of(name: &str) -> Option<String> {
    name.parse::<ModelName>().ok().map(|name| name.repository)
}

/// The files that a hub name means among `paths`. Safetensors shards are included once their `index` is given.
#[wasm_bindgen(js_name = selectFiles)]
pub fn select_files(name: &str, paths: Vec<String>, index: Option<String>) -> Result<Vec<String>> {
    let name: ModelName = name.parse().map_err(|cause| Failure::new("invalid_value", cause))?;
    let available: Sizes = paths.into_iter().map(|path| (path, 0)).collect();
    let selection = Selection::new(&available, index.as_deref().map(str::as_bytes), &name, Need::Weights);
    Ok(selection
        .map_err(|cause| Failure::new("not_found", format!("{name}: {cause}")))?
        .with_projector(&available)
        .files)
}

/// SHA-256 in pieces, which the browser's own cannot do.
#[wasm_bindgen]
#[derive(Default)]
pub struct Checksum(Sha256);

#[wasm_bindgen]
impl Checksum {
    /// Of no bytes yet.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next bytes.
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// In lower-case hexadecimal.
    pub fn finish(self) -> String {
        format!("{:x}", self.0.finalize())
    }
}
