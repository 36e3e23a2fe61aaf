//! The names of a setting or a tensor.

use crate::format::Dialect;

/// What each kind of checkpoint calls something, if it has such a thing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Name<'a> {
    pub gguf: Option<&'a str>,
    /// As transformers has it.
    pub folder: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub const fn new(gguf: &'a str, folder: &'a str) -> Self {
        Self { gguf: Some(gguf), folder: Some(folder) }
    }

    pub const fn same(name: &'a str) -> Self {
        Self::new(name, name)
    }

    pub const fn gguf(name: &'a str) -> Self {
        Self { gguf: Some(name), folder: None }
    }

    pub const fn folder(name: &'a str) -> Self {
        Self { gguf: None, folder: Some(name) }
    }

    pub fn of(self, dialect: Dialect) -> Option<&'a str> {
        match dialect {
            Dialect::Gguf => self.gguf,
            Dialect::HuggingFace => self.folder,
        }
    }

    /// The whole key of a setting in GGUF. Most lie under the architecture's name.
    pub fn gguf_key(self, architecture: &str) -> Option<String> {
        let name = self.gguf?;
        let is_whole = ["sconce.", "tokenizer."].iter().any(|start| name.starts_with(start));
        Some(if is_whole { name.into() } else { format!("{architecture}.{name}") })
    }

    /// For a message.
    pub fn shown(self, dialect: Dialect) -> &'a str {
        self.of(dialect).or(self.gguf).or(self.folder).unwrap_or_default()
    }
}
