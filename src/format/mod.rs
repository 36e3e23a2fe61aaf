//! Model files. GGUF files and Hugging Face folders both become a [`Checkpoint`].

mod companions;
mod computed;
mod config;
#[cfg(not(target_family = "wasm"))]
mod disk;
mod extent;
mod files;
mod folder;
mod fp8;
mod gguf;
mod holes;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod imatrix;
mod impostor;
mod metadata;
mod microscaled;
mod modules;
#[cfg(not(target_family = "wasm"))]
mod open_file;
mod quantization;
mod rearranged;
mod safetensors;
mod source;
mod storage;
mod tensor;
#[cfg(all(test, not(target_family = "wasm")))]
mod tests;
mod text;
#[cfg(not(target_family = "wasm"))]
mod unfinished;
mod values;
mod view;
mod weightless;
mod zero_tail;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub(crate) use companions::adapter_prefix;
pub(crate) use files::Files;
pub(crate) use metadata::{Array, FromValue, Metadata, Value};
pub use source::Source;
pub(crate) use source::Sourced;
pub(crate) use storage::Storage;
pub(crate) use tensor::Tensor;
pub(crate) use text::read_text;
pub(crate) use weightless::HeaderOnly;
#[cfg(not(target_family = "wasm"))]
pub(crate) use {
    disk::projector_path,
    gguf::{Shard, Splitting},
    unfinished::Unfinished,
};

use crate::error::{Result, ensure};

/// Whose names a checkpoint's keys and tensors follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Dialect {
    Gguf,
    HuggingFace,
}

/// How much of a model to open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Everything,
    /// Metadata and side files. The weights may be absent, or of any type.
    Vocabulary,
}

/// A model as its files describe it. No weights have been read yet.
pub(crate) struct Checkpoint {
    pub dialect: Dialect,
    /// GGUF's keys. For a folder, config.json with nested objects flattened (`rope_scaling.factor`),
    /// generation_config.json under `generation_config.`, and what [`modules`] adds.
    pub metadata: Metadata,
    /// In file order. To add, drop or rename tensors, build another with [`Checkpoint::new`].
    pub tensors: Vec<Tensor>,
    /// A folder's tokenizer, template and processor files, by name.
    pub side_files: BTreeMap<String, Arc<dyn Storage>>,
    /// The type that a GGUF file stores each key's numbers in, for a copy to keep.
    pub number_types: BTreeMap<String, u32>,
    tensor_positions: HashMap<String, usize>,
}

impl Checkpoint {
    /// A checkpoint with no side files.
    pub fn new(dialect: Dialect, metadata: Metadata, tensors: Vec<Tensor>) -> Result<Self> {
        let mut tensor_positions = HashMap::new();
        for (position, Tensor { name, .. }) in tensors.iter().enumerate() {
            ensure!(
                tensor_positions.insert(name.clone(), position).is_none(),
                InvalidModel,
                "the model is corrupt: tensor `{name}` appears twice. Download or convert it again"
            );
        }
        Ok(Self {
            dialect,
            metadata,
            tensors,
            side_files: BTreeMap::new(),
            number_types: BTreeMap::new(),
            tensor_positions,
        })
    }

    /// Opens the one model among `files`: a Hugging Face folder's, a GGUF file, or a set of GGUF shards.
    pub fn from_files(files: &dyn Files, scope: Scope) -> Result<Self> {
        folder::open(files, scope)
    }

    /// Has a list of numbers written as bytes, which llama.cpp insists on for some keys.
    #[cfg(not(target_family = "wasm"))]
    pub fn store_as_bytes(&mut self, key: &str) {
        const U8: u32 = 0;
        self.number_types.insert(key.into(), U8);
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(*self.tensor_positions.get(name)?).filter(|tensor| tensor.name == name)
    }
}
