//! What can be learned from a model's files without running it, whatever its architecture.

use std::path::Path;

use serde_json::Value as Json;

use crate::format::{Array, Checkpoint, Tensor, Value};
use crate::text::{Chat, ChatTemplate};
use crate::{ModelOptions, Result, Synthetic, Tokenizer};

/// The metadata and tensors in a model's files.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Contents {
    /// GGUF's keys, or those of a folder's config.json.
    pub metadata: serde_json::Map<String, Json>,
    /// In file order.
    pub tensors: Vec<TensorInfo>,
}

/// One stored tensor.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// Its format, such as `Q4_K`.
    pub format: String,
    /// Outermost dimension first.
    pub shape: Vec<usize>,
    /// Its size in the file.
    pub bytes: u64,
}

impl TensorInfo {
    pub(crate) fn of(tensor: &Tensor) -> Self {
        let name = tensor.name.clone();
        let shape = tensor.shape.clone();
        Self { name, format: tensor.format.name().into(), shape, bytes: tensor.size() }
    }

    /// How many values it holds.
    pub fn weights(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }
}

impl Contents {
    /// Reads the header of a GGUF file or a Hugging Face folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Checkpoint::open(path.as_ref()).map(Self::of)
    }

    /// What [`Synthetic::save`] would write.
    pub fn synthetic(model: &Synthetic) -> Result<Self> {
        model.checkpoint().map(Self::of)
    }

    fn of(Checkpoint { metadata, tensors, .. }: Checkpoint) -> Self {
        let metadata = metadata.0.into_iter().map(|(key, value)| (key, to_json(value)));
        Self { metadata: metadata.collect(), tensors: tensors.iter().map(TensorInfo::of).collect() }
    }
}

impl Tokenizer {
    /// Opens only the vocabulary of a GGUF file or a Hugging Face folder.
    pub fn open(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let path = path.as_ref();
        Self::from_checkpoint(&Checkpoint::open_vocabulary(path)?, options.pre_tokenizer.as_deref())
            .map_err(|error| error.about(path.display()))
    }
}

impl Chat {
    /// [`Model::render_chat`](crate::Model::render_chat) for a GGUF file or a folder that need hold no weights.
    pub fn render_for(&self, path: impl AsRef<Path>, options: &ModelOptions) -> Result<String> {
        let path = path.as_ref();
        let checkpoint = Checkpoint::open_vocabulary(path)?;
        let tokenizer = Tokenizer::from_checkpoint(&checkpoint, options.pre_tokenizer.as_deref())
            .map_err(|error| error.about(path.display()))?;
        let template = ChatTemplate::from_checkpoint(&checkpoint, options.chat_template.as_deref())?;
        Ok(template.ok_or_else(ChatTemplate::missing)?.render_with_tools(&tokenizer, self)?.text)
    }
}

fn to_json(value: Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(number) => number.into(),
        // GGUF's floats are mostly f32, whose shortest digits are the ones that were meant.
        Value::Float(number) if f64::from(number as f32) == number => {
            (number as f32).to_string().parse().unwrap_or(number).into()
        }
        Value::Float(number) => number.into(),
        Value::String(text) => text.into(),
        Value::Array(Array::Bool(flags)) => flags.into(),
        Value::Array(Array::Int(numbers)) => numbers.into(),
        Value::Array(Array::Float(numbers)) => numbers.into(),
        Value::Array(Array::String(texts)) => texts.into(),
        Value::Array(Array::Nested(arrays)) => arrays.into_iter().map(Value::Array).map(to_json).collect(),
    }
}
