//! Model files. GGUF files and Hugging Face folders both become a [`Checkpoint`].

mod metadata;
mod storage;
mod tensor;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use metadata::{Array, Metadata, Value};
pub(crate) use storage::Storage;
pub(crate) use tensor::Tensor;

/// Whose names a checkpoint's keys and tensors follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Gguf,
    HuggingFace,
}

/// A model as its files describe it. No weights have been read yet.
pub(crate) struct Checkpoint {
    pub dialect: Dialect,
    /// GGUF's keys. For a folder, config.json with nested objects flattened (`rope_scaling.factor`),
    /// and generation_config.json under `generation_config.`.
    pub metadata: Metadata,
    /// In file order.
    pub tensors: Vec<Tensor>,
    /// A folder's tokenizer and template files, by name.
    pub side_files: BTreeMap<String, Arc<dyn Storage>>,
}
