//! A checkpoint's keys, as a config reads them. It remembers which were asked for.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;

use super::family::Family;
use super::name::Name;
use crate::error::{Error, Result, ensure, error};
use crate::format::{Checkpoint, Dialect, FromValue, Metadata, Value};

/// No size is larger, which keeps token ids and positions exact as f32.
pub(super) const LARGEST_SIZE: usize = 1 << 24;

/// Keys that describe the whole model, also where the text model's are nested.
const OUTER: [&str; 7] = [
    "architectures",
    "generation_config.",
    "modules.",
    "sentence_bert_config.",
    "config_sentence_transformers.",
    "tokenizer_config.",
    "model_card.",
];

pub(super) struct Settings<'a> {
    pub metadata: Cow<'a, Metadata>,
    pub family: &'static Family,
    pub checkpoint: &'a Checkpoint,
    read: RefCell<HashSet<String>>,
}

impl<'a> Settings<'a> {
    pub fn new(checkpoint: &'a Checkpoint, family: &'static Family) -> Self {
        let metadata = match checkpoint.dialect {
            Dialect::Gguf => Cow::Borrowed(&checkpoint.metadata),
            Dialect::HuggingFace => Cow::Owned(of_text_model(&checkpoint.metadata, family)),
        };
        Self { metadata, family, checkpoint, read: RefCell::default() }
    }

    pub fn is_gguf(&self) -> bool {
        self.checkpoint.dialect == Dialect::Gguf
    }

    /// The whole key, if this kind of checkpoint has one.
    fn key(&self, name: Name<'_>) -> Option<String> {
        if self.is_gguf() {
            return name.gguf_key(self.family.architecture);
        }
        let name = name.folder?;
        let is_there = |key: &str| self.metadata.0.contains_key(key);
        let alias = self.family.aliases.iter().find(|(key, older)| *key == name && is_there(older));
        Some(alias.filter(|_| !is_there(name)).map_or(name, |(_, older)| older).into())
    }

    /// The key, for a message.
    pub fn shown(&self, name: Name<'_>) -> String {
        self.key(name).unwrap_or_else(|| name.shown(self.checkpoint.dialect).into())
    }

    /// The key, which from now on counts as read.
    fn take(&self, name: Name<'_>) -> Option<String> {
        let key = self.key(name)?;
        self.read.borrow_mut().insert(key.clone());
        Some(key)
    }

    pub fn was_read(&self, key: &str) -> bool {
        self.read.borrow().contains(key)
    }

    /// A value that does not count as read by this.
    pub fn peek(&self, name: Name<'_>) -> Option<&Value> {
        self.metadata.stated(&self.key(name)?)
    }

    /// For a setting of more than one type.
    pub fn value(&self, name: Name<'_>) -> Option<&Value> {
        self.metadata.stated(&self.take(name)?)
    }

    pub fn get<'s, T: FromValue<'s>>(&'s self, name: Name<'_>) -> Result<Option<T>> {
        self.take(name).map_or(Ok(None), |key| self.metadata.get(&key))
    }

    /// For a setting with which, if it is null, transformers fails or does something else than with its default.
    pub fn non_null<'s, T: FromValue<'s>>(&'s self, name: Name<'_>) -> Result<Option<T>> {
        ensure!(
            self.key(name).is_none_or(|key| self.metadata.0.get(&key) != Some(&Value::Null)),
            InvalidModel,
            "the model's `{}` is null. Put the value that it was trained with into config.json",
            self.shown(name)
        );
        self.get(name)
    }

    pub fn require<'s, T: FromValue<'s>>(&'s self, name: Name<'_>) -> Result<T> {
        self.take(name);
        self.metadata.require(&self.shown(name))
    }

    /// Off unless it is stated.
    pub fn flag(&self, name: Name<'_>) -> Result<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// For a setting that can only be the `computed` one. Any other stays unread.
    pub fn confirm(&self, name: Name<'_>, computed: impl Into<Value>) {
        if self.peek(name) == Some(&computed.into()) {
            self.take(name);
        }
    }

    /// For a setting that is refused at once unless it is the `computed` one.
    pub fn expect(&self, name: Name<'_>, computed: impl Into<Value>) -> Result<()> {
        ensure!(
            self.value(name).is_none_or(|stated| *stated == computed.into()),
            Unsupported,
            "the model sets `{}`, which Sconce does not apply, so it could answer wrongly. Use a standard model of \
             this family",
            self.shown(name)
        );
        Ok(())
    }

    pub fn size(&self, name: Name<'_>) -> Result<usize> {
        self.sensible(name, self.require(name)?)
    }

    pub fn size_or(&self, name: Name<'_>, default: usize) -> Result<usize> {
        self.sensible(name, self.get(name)?.unwrap_or(default))
    }

    pub fn optional_size(&self, name: Name<'_>) -> Result<Option<usize>> {
        self.get(name)?.map(|size| self.sensible(name, size)).transpose()
    }

    /// A size for which 0 means that there is no such thing.
    pub fn size_unless_zero(&self, name: Name<'_>) -> Result<Option<usize>> {
        Ok(self.get(name)?.filter(|&size| size > 0))
    }

    /// A size that GGUF may list for each layer.
    pub fn layer_size(&self, name: Name<'_>, layer: usize) -> Result<usize> {
        let size = match self.require::<&[i64]>(name)? {
            [size] => size,
            sizes => self.entry(sizes, name, layer)?,
        };
        self.sensible(name, usize::try_from(*size).unwrap_or(0))
    }

    /// The first of the sizes that GGUF may list for each layer, where 0 is for a layer without such a thing.
    pub fn first_size(&self, name: Name<'_>) -> Result<Option<usize>> {
        let first = self
            .get::<&[i64]>(name)?
            .and_then(|sizes| sizes.iter().find(|&&size| size != 0 || !self.is_gguf()));
        first.map(|&size| self.sensible(name, usize::try_from(size).unwrap_or(0))).transpose()
    }

    /// A number above 0. GGUF uses 0 for "not set".
    pub fn factor_or(&self, name: Name<'_>, usual: f32) -> Result<f32> {
        match self.non_null::<f64>(name)?.map(|stated| stated as f32) {
            None => Ok(usual),
            Some(0.0) if self.is_gguf() => Ok(usual),
            Some(stated) if stated > 0.0 && stated.is_normal() => Ok(stated),
            Some(stated) => Err(self.corrupt(name, format_args!("is {stated}"))),
        }
    }

    pub fn entry<'b, T>(&self, list: &'b [T], name: Name<'_>, layer: usize) -> Result<&'b T> {
        list.get(layer).ok_or_else(|| self.corrupt(name, format_args!("lacks layer {layer}")))
    }

    /// What the text of a setting stands for, among `choices`. The first is the default.
    pub fn choice<T: Copy>(&self, name: Name<'_>, choices: &[(&str, T)]) -> Result<T> {
        self.meaning(name, self.get(name)?.unwrap_or(choices[0].0), choices)
    }

    /// The same for a text that the setting has `stated`.
    pub fn meaning<T: Copy>(&self, name: Name<'_>, stated: &str, choices: &[(&str, T)]) -> Result<T> {
        let chosen = choices.iter().find(|(text, _)| *text == stated).ok_or_else(|| {
            error!(
                Unsupported,
                "the model's `{}` is `{stated}`, which is not supported in this family. Use a model with `{}`",
                self.shown(name),
                choices[0].0
            )
        })?;
        Ok(chosen.1)
    }

    fn sensible(&self, name: Name<'_>, size: usize) -> Result<usize> {
        match size {
            1..=LARGEST_SIZE => Ok(size),
            _ => Err(self.corrupt(name, format_args!("is {size}"))),
        }
    }

    pub fn corrupt(&self, name: Name<'_>, problem: impl std::fmt::Display) -> Error {
        error!(
            InvalidModel,
            "the model is corrupt: its `{}` {problem}. Download or convert it again",
            self.shown(name)
        )
    }
}

/// A folder's settings for its text model, which may be nested, with the family's defaults for the rest.
fn of_text_model(all: &Metadata, family: &Family) -> Metadata {
    let prefix = if all.0.contains_key("text_config.model_type") { "text_config." } else { "" };
    let mut merged = Metadata::default();
    for (key, value) in &all.0 {
        let is_outer = OUTER.iter().any(|start| key.starts_with(start));
        if let Some(key) = if is_outer { Some(key.as_str()) } else { key.strip_prefix(prefix) } {
            merged.set(key, value.clone());
        }
    }
    // The outer model owns the head.
    if all.stated("tie_word_embeddings") == Some(&Value::Bool(true)) {
        merged.set("tie_word_embeddings", true);
    }
    for &(key, number) in family.defaults {
        let has_alias =
            family.aliases.iter().any(|(own, older)| *own == key && merged.0.contains_key(*older));
        if !has_alias {
            let value = if number.fract() == 0.0 { Value::Int(number as i64) } else { Value::Float(number) };
            merged.0.entry(key.into()).or_insert(value);
        }
    }
    merged
}
