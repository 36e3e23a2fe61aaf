//! A model's settings, under either dialect's names.

use crate::error::{Result, ensure};
use crate::format::{Dialect, FromValue, Metadata};

/// What GGUF calls something, then what transformers does. Empty where one has no such thing.
pub(super) type Names<'a> = [&'a str; 2];

/// No size is larger, which keeps token ids and positions exact as f32.
const LARGEST_SIZE: usize = 1 << 24;

#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub metadata: &'a Metadata,
    pub dialect: Dialect,
    pub architecture: &'a str,
}

impl<'a> Settings<'a> {
    pub fn is_gguf(&self) -> bool {
        self.dialect == Dialect::Gguf
    }

    pub fn key(&self, names: Names<'_>) -> String {
        if self.is_gguf() { format!("{}.{}", self.architecture, names[0]) } else { names[1].into() }
    }

    pub fn get<T: FromValue<'a>>(&self, names: Names<'_>) -> Result<Option<T>> {
        self.metadata.get(&self.key(names))
    }

    pub fn require<T: FromValue<'a>>(&self, names: Names<'_>) -> Result<T> {
        self.metadata.require(&self.key(names))
    }

    pub fn size(&self, names: Names<'_>) -> Result<usize> {
        self.sensible(names, self.require(names)?)
    }

    pub fn size_or(&self, names: Names<'_>, default: usize) -> Result<usize> {
        self.sensible(names, self.get(names)?.unwrap_or(default))
    }

    fn sensible(&self, names: Names<'_>, size: usize) -> Result<usize> {
        ensure!(
            (1..=LARGEST_SIZE).contains(&size),
            InvalidModel,
            "the model is corrupt: its `{}` is {size}. Download or convert it again",
            self.key(names)
        );
        Ok(size)
    }

    pub fn heads(&self, width: usize) -> Result<HeadSettings> {
        let queries = self.size(["attention.head_count", "num_attention_heads"])?;
        let keys = self.size_or(["attention.head_count_kv", "num_key_value_heads"], queries)?;
        let size = self.size_or(["attention.key_length", "head_dim"], width / queries)?;
        ensure!(
            queries.is_multiple_of(keys) && queries.saturating_mul(size) <= LARGEST_SIZE,
            InvalidModel,
            "the model is corrupt: it cannot have {queries} query heads and {keys} KV heads of {size} values. \
             Download or convert it again"
        );
        Ok(HeadSettings { queries, keys, size })
    }
}

#[derive(Clone, Copy)]
pub(super) struct HeadSettings {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}
