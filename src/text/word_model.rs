//! What turns one word into tokens.

use super::bpe::{self, Bpe};
use super::unigram::{Path, Unigram};
use super::vocabulary::Vocabulary;
use super::word_piece::WordPiece;
use crate::Result;

pub(super) enum WordModel {
    Bpe(Bpe),
    WordPiece(WordPiece),
    Unigram(Unigram),
}

/// Buffers that one text's words share.
#[derive(Default)]
pub(super) struct Scratch {
    merging: bpe::Scratch,
    marked: String,
    paths: Vec<Option<Path>>,
}

impl WordModel {
    /// `check` sees the ids as they grow, and may end it early.
    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        word: &str,
        scratch: &mut Scratch,
        ids: &mut Vec<u32>,
        check: &impl Fn(&[u32]) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Bpe(model) => model.encode(vocabulary, word, &mut scratch.merging, ids, check),
            Self::Unigram(model) => model.encode(vocabulary, word, &mut scratch.paths, ids, check),
            Self::WordPiece(model) => {
                model.encode(vocabulary, word, &mut scratch.marked, ids);
                check(ids)
            }
        }
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn unknown(&self) -> Option<u32> {
        match self {
            Self::Bpe(model) => model.unknown,
            Self::WordPiece(model) => Some(model.unknown),
            Self::Unigram(model) => Some(model.unknown),
        }
    }
}
