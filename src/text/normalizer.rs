//! Rewrites a text before it is split into words.
//!
//! The `tokenizers` crate tracks where each byte came from, in about fifty times the text's memory. So the normalizers
//! that the families have are applied here.

use std::borrow::Cow;

use tokenizers::{NormalizedString, Normalizer, NormalizerWrapper};
use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::word_piece;
use crate::error::{Result, error};

pub(super) fn normalize<'a>(normalizer: Option<&NormalizerWrapper>, text: &'a str) -> Result<Cow<'a, str>> {
    normalizer.map_or(Ok(text.into()), |normalizer| apply(normalizer, text.into()))
}

fn apply<'a>(normalizer: &NormalizerWrapper, text: Cow<'a, str>) -> Result<Cow<'a, str>> {
    Ok(match normalizer {
        _ if text.is_empty() => text,
        NormalizerWrapper::Sequence(stages) => {
            stages.as_ref().iter().try_fold(text, |text, stage| apply(stage, text))?
        }
        NormalizerWrapper::NFC(_) if text.is_ascii() || is_nfc_quick(text.chars()) == IsNormalized::Yes => {
            text
        }
        NormalizerWrapper::NFC(_) => text.nfc().map(|(letter, _)| letter).collect(),
        NormalizerWrapper::BertNormalizer(options) => word_piece::normalize(options, &text).into(),
        NormalizerWrapper::Precompiled(charsmap) => charsmap.normalize_string(&text).into(),
        NormalizerWrapper::Lowercase(_) => lowercase(text.into_owned()).into(),
        NormalizerWrapper::Prepend(stage) => [&stage.prepend, &*text].concat().into(),
        // Its pattern is private, but for serializing.
        NormalizerWrapper::Replace(stage)
            if let Some(pattern) = serde_json::json!(stage)["pattern"]["String"].as_str() =>
        {
            text.replace(pattern, &stage.content).into()
        }
        _ => {
            let mut normalized = NormalizedString::from(&*text);
            normalizer.normalize(&mut normalized).map_err(|cause| {
                error!(
                    Unsupported,
                    "the tokenizer's normalizer failed ({cause}). Try a GGUF file of this model"
                )
            })?;
            normalized.get().to_owned().into()
        }
    })
}

/// Each character by itself, so that a last sigma is like any other.
pub(super) fn lowercase(mut text: String) -> String {
    if !text.is_ascii() {
        return text.chars().flat_map(char::to_lowercase).collect();
    }
    text.make_ascii_lowercase();
    text
}

pub(super) fn lowercases(normalizer: Option<&NormalizerWrapper>) -> Result<bool> {
    Ok(normalize(normalizer, "A")?.contains('a'))
}
