//! Turns Ollama's own GGUF layouts into llama.cpp's. Each family's file says how its files differ.
//!
//! What a family does not translate is left in place, where it fails the load as an unread key or an unused tensor.

use std::borrow::Cow;

use super::families::FAMILIES;
use crate::error::{Error, Result, error};
use crate::format::{Checkpoint, Dialect, FromValue, Metadata, Tensor, Value};

/// Names the built-in template that stands in where a file has none.
pub(crate) const BUILTIN_TEMPLATE: &str = "tokenizer.sconce.builtin_chat_template";

const ARCHITECTURE: &str = "general.architecture";
const TOWER_TENSORS: [&str; 4] = ["v.", "a.", "mm.", "model.vision_tower."];
/// How their keys start, as in `vision.block_count` and `vision_start_token_id`.
const TOWER_KEYS: [&str; 3] = ["vision", "audio.", "mm."];

/// It must change nothing in a file that has llama.cpp's layout, as its own result has.
pub(super) type Translator = fn(&mut Translation<'_>) -> Result<()>;

/// `checkpoint` in llama.cpp's layout, or `None` if it has that already. It may hold only a vocabulary.
pub(crate) fn from_ollama(checkpoint: &Checkpoint) -> Result<Option<Checkpoint>> {
    let (Dialect::Gguf, Some(Value::String(name))) =
        (checkpoint.dialect, checkpoint.metadata.stated(ARCHITECTURE))
    else {
        return Ok(None);
    };
    let is_named = |family: &&super::Family| family.architecture == name || family.ollama_name == Some(name);
    let Some(family) = FAMILIES.iter().find(is_named) else { return Ok(None) };
    let mut file = Translation {
        architecture: name,
        metadata: Cow::Borrowed(&checkpoint.metadata),
        tensors: Cow::Borrowed(&checkpoint.tensors),
    };
    file.set_architecture(family.architecture);
    (family.from_ollama)(&mut file)?;
    file.is_changed()
        .then(|| Checkpoint::new(Dialect::Gguf, file.metadata.into_owned(), file.tensors.into_owned()))
        .transpose()
}

/// A file on its way. Nothing is copied until it changes. Keys lie under the architecture, but for `tokenizer.`.
pub(super) struct Translation<'a> {
    architecture: &'a str,
    metadata: Cow<'a, Metadata>,
    tensors: Cow<'a, [Tensor]>,
}

impl Translation<'_> {
    /// Once a file has needed one change, it is known to be Ollama's.
    pub fn is_changed(&self) -> bool {
        matches!(self.metadata, Cow::Owned(_)) || matches!(self.tensors, Cow::Owned(_))
    }

    fn whole(&self, key: &str) -> String {
        if key.starts_with("tokenizer.") { key.into() } else { format!("{}.{key}", self.architecture) }
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.metadata.stated(&self.whole(key))
    }

    /// A value of another type is left for the config to refuse.
    pub fn get<'s, T: FromValue<'s>>(&'s self, key: &str) -> Option<T> {
        T::from_value(self.value(key)?)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let key = self.whole(key);
        self.metadata.to_mut().set(key, value);
    }

    pub fn set_if_missing(&mut self, key: &str, value: impl Into<Value>) {
        if self.value(key).is_none() {
            self.set(key, value);
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.value(key)?;
        let key = self.whole(key);
        self.metadata.to_mut().0.remove(&key)
    }

    /// For a key that says what is computed anyway. With any other value it stays, and is refused.
    pub fn remove_if(&mut self, key: &str, computed: impl Into<Value>) {
        if self.value(key) == Some(&computed.into()) {
            self.remove(key);
        }
    }

    pub fn rename(&mut self, key: &str, new_key: &str) {
        if let Some(value) = self.remove(key) {
            self.set_if_missing(new_key, value);
        }
    }

    pub fn set_architecture(&mut self, architecture: &'static str) {
        if architecture != self.architecture {
            let prefix = self.whole("");
            let metadata = self.metadata.to_mut();
            for (key, value) in std::mem::take(&mut metadata.0) {
                let moved = key.strip_prefix(&prefix).map(|rest| format!("{architecture}.{rest}"));
                metadata.set(moved.unwrap_or(key), value);
            }
            metadata.set(ARCHITECTURE, architecture);
            self.architecture = architecture;
        }
    }

    /// Ollama's converter writes `default` for a pre-tokenizer that it does not know.
    pub fn name_pre_tokenizer(&mut self, name: &str) {
        const KEY: &str = "tokenizer.ggml.pre";
        if self.get("tokenizer.ggml.model") == Some("gpt2") && matches!(self.get(KEY), None | Some("default"))
        {
            self.set(KEY, name);
        }
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    /// Whether the name of any tensor starts so.
    pub fn has_tensors(&self, start: &str) -> bool {
        self.tensors.iter().any(|tensor| tensor.name.starts_with(start))
    }

    pub fn remove_tensors(&mut self, start: &str) {
        if self.has_tensors(start) {
            self.tensors.to_mut().retain(|tensor| !tensor.name.starts_with(start));
        }
    }

    /// Renames a tensor of the model's own, or that of each layer.
    pub fn rename_tensors(&mut self, name: &str, new_name: &str) {
        for index in 0..self.tensors.len() {
            let Some(layer) = self.tensors[index].name.strip_suffix(name) else { continue };
            if layer.is_empty() || layer.starts_with("blk.") && layer.ends_with('.') {
                let renamed = format!("{layer}{new_name}");
                self.tensors.to_mut()[index].name = renamed;
            }
        }
    }

    /// Ollama keeps the towers for images and sound in the same file. Tells whether there were any.
    pub fn skip_towers(&mut self) -> bool {
        let count = self.tensors.len();
        TOWER_TENSORS.iter().for_each(|start| self.remove_tensors(start));
        let skipped = count - self.tensors.len();
        if skipped > 0 {
            tracing::warn!(
                "Sconce runs text only: the {skipped} tensors of the vision or audio tower are skipped"
            );
        }
        let starts = TOWER_KEYS.map(|start| self.whole(start));
        let is_towers = |key: &String| starts.iter().any(|start| key.starts_with(start));
        let has_keys = self.metadata.0.keys().any(is_towers);
        if has_keys {
            self.metadata.to_mut().0.retain(|key, _| !is_towers(key));
        }
        skipped > 0 || has_keys
    }

    /// Ollama reads the experts' width from their tensors.
    pub fn state_expert_width(&mut self) {
        if let Some(width) = self.tensor("blk.0.ffn_down_exps.weight").map(Tensor::columns) {
            self.set_if_missing("expert_feed_forward_length", width);
        }
    }
}

pub(super) fn unknown_layout(sign: &str) -> Error {
    error!(
        Unsupported,
        "this file has a layout of Ollama's that is not supported: {sign}. Pull the model again with Ollama, or use a \
         GGUF file made for llama.cpp"
    )
}
