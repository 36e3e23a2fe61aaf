//! SentencePiece's precompiled normalizer: the length of a double-array trie, the trie, and the texts that it leads to.
//!
//! The `tokenizers` crate applies it, but trusts it: damage would be a panic there.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;
use tokenizers::normalizers::Precompiled;

use super::tokenizer_json::stages;
use crate::error::{Error, Result, error};

/// A node's children lie within one aligned block of so many units.
const BLOCK: usize = 256;

pub(super) fn parse(bytes: &[u8]) -> Result<Precompiled> {
    check(bytes).and_then(|()| Precompiled::from(bytes).ok()).ok_or_else(damaged)
}

/// Those among the stages of tokenizer.json's normalizer.
pub(super) fn in_json(normalizer: &Json) -> Result<Vec<Vec<u8>>> {
    let decode = |stage: &Json| {
        let text = stage["precompiled_charsmap"].as_str()?;
        BASE64_STANDARD.decode(text).ok()
    };
    let precompiled =
        stages(normalizer, "normalizers").into_iter().filter(|stage| stage["type"] == "Precompiled");
    precompiled
        .map(|stage| decode(stage).filter(|bytes| check(bytes).is_some()).ok_or_else(damaged))
        .collect()
}

/// Whether every step of a search stays within the trie, and every leaf points at the start of a character.
fn check(bytes: &[u8]) -> Option<()> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (trie, texts) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let texts = str::from_utf8(texts).ok()?;
    let (units, _) = trie.as_chunks::<4>();
    let unit = |index: usize| units.get(index).map(|&bytes| u32::from_le_bytes(bytes) as usize);
    let is_sound = |index: usize| {
        let node = unit(index)?;
        let is_value = node >> 31 == 1 && index > 0;
        if is_value {
            return Some(());
        }
        let shift = if node & 0x200 == 0 { 0 } else { 8 };
        let first_child = unit(index ^ (node >> 10 << shift))?;
        let has_leaf = node & 0x100 != 0;
        (!has_leaf || texts.is_char_boundary(first_child & 0x7FFF_FFFF)).then_some(())
    };
    (!trie.is_empty() && trie.len().is_multiple_of(4 * BLOCK)).then_some(())?;
    (0..units.len()).try_for_each(is_sound)
}

fn damaged() -> Error {
    error!(
        InvalidModel,
        "the tokenizer's `precompiled_charsmap` is damaged. Download or convert the model again"
    )
}
