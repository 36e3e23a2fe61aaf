//! Text to token ids, and back.

use std::fmt;

use tokenizers::NormalizerWrapper;

use super::added::{AddedToken, AddedTokens, Segment};
use super::alphabet::Alphabet;
use super::grammar::Factories;
use super::infill::InfillTokens;
use super::normalizer::normalize;
use super::pre_tokenizer::{Step, split_words};
use super::rerank_template::RerankTemplate;
use super::vocabulary::{Kind, Vocabulary};
use super::whole::Joint;
use super::word_model::{Scratch, WordModel};
use super::{from_folder, from_gguf};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::format::{Checkpoint, Dialect};
use crate::model::from_ollama;

/// Keeps offsets within `u32`, however much normalizing lengthens the text.
const MAX_TEXT_BYTES: usize = 1 << 27;
/// A prompt is counted to its end, for the error to say by how much it is too long, up to so many tokens past the context.
const COUNTED_EXCESS: usize = 1 << 15;

/// Turns text into a model's token ids, and back.
pub struct Tokenizer {
    pub(super) vocabulary: Vocabulary,
    pub(super) alphabet: Alphabet,
    // The stages of encoding, in order.
    pub(super) added: AddedTokens,
    pub(super) normalizer: Option<NormalizerWrapper>,
    pub(super) added_after_normalizing: AddedTokens,
    pub(super) pre_tokenizer: Vec<Step>,
    pub(super) model: WordModel,
    /// Encoding puts a space before the text, which decoding takes away.
    pub(super) has_space_prefix: bool,
    pub(super) wants_bos: bool,
    pub(super) bos: Option<u32>,
    pub(super) eos: Option<u32>,
    pub(super) closing: Option<u32>,
    pub(super) joint: Joint,
    pub(super) rerank_template: Option<RerankTemplate>,
    pub(super) end_tokens: Vec<u32>,
    pub(super) infill: Option<InfillTokens>,
    /// Tries of the vocabulary, which only constrained replies need.
    pub(super) grammars: Factories,
}

/// How [`Tokenizer::encode`] treats a text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EncodeOptions {
    /// Starts with the beginning-of-sequence token if the model wants one and the text has none. On by default.
    pub add_bos: bool,
    /// Reads text such as `<|im_end|>` as the control token that it spells. On by default.
    pub parse_special: bool,
    /// The context that the text is meant for. One that is far longer fails with
    /// [`ContextOverflow`](crate::ErrorKind::ContextOverflow) before all of it is read.
    pub context: Option<usize>,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self { add_bos: true, parse_special: true, context: None }
    }
}

impl Tokenizer {
    pub(crate) fn from_checkpoint(
        checkpoint: &Checkpoint,
        pre_tokenizer_override: Option<&str>,
    ) -> Result<Self> {
        match checkpoint.dialect {
            Dialect::Gguf => {
                let translated = from_ollama(checkpoint)?;
                from_gguf::load(&translated.as_ref().unwrap_or(checkpoint).metadata, pre_tokenizer_override)
            }
            Dialect::HuggingFace => from_folder::load(checkpoint, pre_tokenizer_override),
        }
    }

    /// The token ids of `text`.
    pub fn encode(&self, text: &str, options: &EncodeOptions) -> Result<Vec<u32>> {
        let ids =
            self.encode_where(text, options.context, |token, _| options.parse_special || !token.is_control)?;
        Ok(if options.add_bos { self.with_bos(ids) } else { ids })
    }

    /// The text of `ids`, control tokens included. Bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let mut bytes = Vec::new();
        let mut has_text = false;
        for &id in ids {
            ensure!(
                self.vocabulary.get(id).is_some(),
                InvalidRequest,
                "token {id} is not in the model's vocabulary. Use ids below {}",
                self.vocabulary.len()
            );
            self.append_bytes(id, &mut has_text, &mut bytes);
            ensure!(
                bytes.len() <= MAX_TEXT_BYTES,
                InvalidRequest,
                "the tokens spell more than {} MiB. Decode them in parts",
                MAX_TEXT_BYTES >> 20
            );
        }
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// A token's own bytes, which need not be whole characters. A control token is spelled out, and an id
    /// beyond the vocabulary has none.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_bytes(id, &mut true, &mut bytes);
        bytes
    }

    /// How many tokens there are. A model's embedding may have more rows, as padding.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary.len()
    }

    /// The token that the model wants after a whole text, as many embedding models do. [`Self::encode`] does not
    /// add it, because nothing could continue a prompt that ends in it.
    pub fn closing_token(&self) -> Option<u32> {
        self.closing
    }

    /// Of the token that is spelled so.
    pub(crate) fn id_of(&self, token: &str) -> Option<u32> {
        self.vocabulary.id(token)
    }

    pub(crate) fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// The beginning-of-sequence token, whether or not prompts start with it.
    pub(crate) fn bos(&self) -> Option<u32> {
        self.bos
    }

    /// The token that every text starts with, if there is one.
    pub(crate) fn opening(&self) -> Option<u32> {
        self.bos.filter(|_| self.wants_bos)
    }

    pub(super) fn with_bos(&self, mut ids: Vec<u32>) -> Vec<u32> {
        if let Some(bos) = self.bos.filter(|bos| self.wants_bos && ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
        ids
    }

    /// See [`AddedTokens::split`] for `allows`.
    pub(super) fn encode_where(
        &self,
        text: &str,
        context: Option<usize>,
        allows: impl Fn(&AddedToken, usize) -> bool,
    ) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        self.encode_into(&mut ids, text, allows, |ids| check_length(ids.len(), context))?;
        Ok(ids)
    }

    /// The first ids of `text`, at `most` so many, without reading much more of it.
    pub(super) fn encode_start(
        &self,
        text: &str,
        most: usize,
        allows: impl Fn(&AddedToken, usize) -> bool,
    ) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        let stop =
            |ids: &[u32]| if ids.len() < most { Ok(()) } else { Err(error!(Cancelled, "enough tokens")) };
        match self.encode_into(&mut ids, text, allows, stop) {
            Err(error) if error.kind() != ErrorKind::Cancelled => return Err(error),
            _ => ids.truncate(most),
        }
        Ok(ids)
    }

    /// `check` sees the ids as they grow, and may end it early.
    fn encode_into(
        &self,
        ids: &mut Vec<u32>,
        text: &str,
        allows: impl Fn(&AddedToken, usize) -> bool,
        check: impl Fn(&[u32]) -> Result<()>,
    ) -> Result<()> {
        ensure!(
            text.len() <= MAX_TEXT_BYTES,
            InvalidRequest,
            "the text is longer than {} MiB. Tokenize it in parts",
            MAX_TEXT_BYTES >> 20
        );
        let mut scratch = Scratch::default();
        for segment in self.added.split(text, allows) {
            match segment {
                Segment::Token(id) => ids.push(id),
                Segment::Text(range) => {
                    let normalized = normalize(self.normalizer.as_ref(), &text[range.clone()])?;
                    self.encode_normalized(&normalized, range.start == 0, &mut scratch, ids, &check)?;
                }
            }
            check(ids)?;
        }
        Ok(())
    }

    /// `check` may end it early.
    fn encode_normalized(
        &self,
        text: &str,
        starts_text: bool,
        scratch: &mut Scratch,
        ids: &mut Vec<u32>,
        check: &impl Fn(&[u32]) -> Result<()>,
    ) -> Result<()> {
        for segment in self.added_after_normalizing.split(text, |token, _| !token.is_control) {
            match segment {
                Segment::Token(id) => ids.push(id),
                Segment::Text(range) => {
                    let is_first = starts_text && range.start == 0;
                    let mut encode =
                        |word: &str| self.model.encode(&self.vocabulary, word, scratch, ids, check);
                    split_words(&self.pre_tokenizer, &text[range], is_first, &mut encode)?;
                }
            }
            check(ids)?;
        }
        Ok(())
    }

    /// Fails if these parts of a prompt are far too long for the context together.
    pub(super) fn check_parts<'a>(&self, parts: impl Iterator<Item = &'a str>, context: usize) -> Result<()> {
        let mut count = 0;
        for part in parts {
            count += self.encode_where(part, Some(context), |_, _| true)?.len();
            check_length(count, Some(context))?;
        }
        Ok(())
    }

    /// Appends a token's bytes. `has_text` tracks whether anything but control tokens came before it.
    pub(super) fn append_bytes(&self, id: u32, has_text: &mut bool, bytes: &mut Vec<u8>) {
        let Some((token, kind)) = self.vocabulary.get(id) else { return };
        let start = bytes.len();
        self.alphabet.decode(token, kind, bytes);
        if self.is_text(id) {
            if self.has_space_prefix && !*has_text && bytes.get(start) == Some(&b' ') {
                bytes.remove(start);
            }
            *has_text = true;
        }
    }

    pub(super) fn is_text(&self, id: u32) -> bool {
        matches!(self.vocabulary.get(id), Some((_, Kind::Normal | Kind::UserDefined)))
    }
}

pub(super) fn check_length(tokens: usize, context: Option<usize>) -> Result<()> {
    let Some(context) = context else { return Ok(()) };
    let most = context.saturating_add(COUNTED_EXCESS);
    if tokens > most {
        let error = crate::error::error!(
            ContextOverflow[Context],
            "the prompt has more than {most} tokens, which leaves no room for a reply in a context of {context}. \
             Shorten the prompt, or raise the context"
        );
        return Err(error.with_overflow(most, context));
    }
    Ok(())
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocabulary_size", &self.vocabulary.len()).finish_non_exhaustive()
    }
}
