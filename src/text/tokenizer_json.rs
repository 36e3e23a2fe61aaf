//! The layout of tokenizer.json. Its two big tables are read in place, without a tree of values.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::bpe::Merges;
use super::side_files::damaged;
use super::vocabulary::Vocabulary;
use crate::error::{Result, error};

#[derive(Deserialize)]
pub(super) struct TokenizerJson<'a> {
    #[serde(default)]
    pub added_tokens: Vec<AddedEntry>,
    #[serde(default)]
    pub normalizer: Json,
    #[serde(default)]
    pub pre_tokenizer: Json,
    #[serde(default)]
    pub post_processor: Json,
    #[serde(default)]
    pub decoder: Json,
    #[serde(borrow)]
    pub model: Model<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AddedEntry {
    pub id: u32,
    pub content: String,
    pub special: bool,
    pub normalized: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub single_word: bool,
}

#[derive(Deserialize)]
pub(super) struct Model<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    pub continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    pub unk_token: Option<String>,
    pub unk_id: Option<u32>,
    pub max_input_chars_per_word: Option<usize>,
    pub fuse_unk: Option<bool>,
    pub byte_fallback: Option<bool>,
    pub ignore_merges: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ModelKind {
    Bpe,
    WordPiece,
    Unigram,
}

/// Borrowed unless it holds an escape.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a> Model<'a> {
    /// Older files have no `type`, and their fields tell.
    pub fn kind(&self) -> Result<ModelKind> {
        let has = |affix: &Option<String>| affix.as_deref().is_some_and(|affix| !affix.is_empty());
        let has_prefix = has(&self.continuing_subword_prefix);
        let is_list = self.vocab.get().starts_with('[');
        match self.kind.as_deref() {
            Some("BPE") | None if self.merges.is_some() && !has_prefix && !has(&self.end_of_word_suffix) => {
                Ok(ModelKind::Bpe)
            }
            Some("WordPiece") | None if self.merges.is_none() && has_prefix => Ok(ModelKind::WordPiece),
            Some("Unigram") | None if is_list && self.byte_fallback != Some(true) => Ok(ModelKind::Unigram),
            other => Err(error!(
                Unsupported[TokenIds],
                "this {} tokenizer is not supported, only byte-level and SentencePiece BPE, WordPiece, and Unigram \
                 without byte fallback are. Give the model token ids",
                other.unwrap_or("kind of")
            )),
        }
    }

    /// Each token's text and id.
    pub fn tokens(&self) -> Result<Vec<(Text<'a>, u32)>> {
        self.vocab.deserialize_map(Tokens).map_err(damaged)
    }

    /// Each token's text and score, in the order of their ids.
    pub fn scored_tokens(&self) -> Result<Vec<(Text<'a>, f64)>> {
        Vec::deserialize(self.vocab).map_err(damaged)
    }

    pub fn merges(&self, vocabulary: &Vocabulary) -> Result<Merges> {
        let mut merges = Merges::default();
        let Some(list) = self.merges else { return Ok(merges) };
        let holds_pairs = list.get().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('['));
        if holds_pairs {
            for_each(list, |(left, right): (Text, Text)| merges.push(vocabulary, &left.0, &right.0))?;
        } else {
            for_each(list, |line: Text| merges.push_line(vocabulary, &line.0))?;
        }
        Ok(merges)
    }
}

/// The stages of a pipeline such as `pre_tokenizer`, with sequences flattened. `key` names their lists.
pub(super) fn stages<'a>(pipeline: &'a Json, key: &str) -> Vec<&'a Json> {
    match pipeline[key].as_array() {
        Some(list) => list.iter().flat_map(|stage| stages(stage, key)).collect(),
        None if pipeline.is_null() => Vec::new(),
        None => vec![pipeline],
    }
}

struct Tokens;

impl<'a> Visitor<'a> for Tokens {
    type Value = Vec<(Text<'a>, u32)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from tokens to ids")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

fn for_each<'a, T: Deserialize<'a>>(list: &'a RawValue, mut take: impl FnMut(T) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    let take_until_failure = |element| {
        outcome = take(element);
        outcome.is_ok()
    };
    let parsed = list.deserialize_seq(Elements(take_until_failure, PhantomData));
    outcome.and(parsed.map_err(damaged))
}

struct Elements<T, F>(F, PhantomData<T>);

impl<'a, T: Deserialize<'a>, F: FnMut(T) -> bool> Visitor<'a> for Elements<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut list: A) -> Result<(), A::Error> {
        while let Some(element) = list.next_element()? {
            if !self.0(element) {
                return Err(de::Error::custom("an element was refused"));
            }
        }
        Ok(())
    }
}
