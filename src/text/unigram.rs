//! SentencePiece's Unigram model: of all ways to cut a word into tokens, the one with the highest sum of scores.

use super::vocabulary::{Kind, Vocabulary};
use crate::Result;

/// By so much, a character without a token scores below the rarest token.
const UNKNOWN_PENALTY: f64 = 10.0;
/// A longer word is cut, which bounds the memory. That is far beyond any model's context.
const LONGEST_WORD: usize = 1 << 20;

pub(super) struct Unigram {
    /// By id.
    pub scores: Vec<f64>,
    pub unknown: u32,
    unknown_score: f64,
}

/// The best way to reach an offset of the word: its score, and its last token.
#[derive(Clone, Copy)]
pub(super) struct Path {
    score: f64,
    start: u32,
    id: u32,
}

impl Unigram {
    pub fn new(vocabulary: &Vocabulary, scores: Vec<f64>, unknown: u32) -> Self {
        let used = vocabulary.iter().zip(&scores).filter(|((.., kind), _)| *kind != Kind::Unused);
        let lowest = used.map(|(_, &score)| score).fold(0.0, f64::min);
        Self { scores, unknown, unknown_score: lowest - UNKNOWN_PENALTY }
    }

    /// `check` sees the ids as they grow, and may end it early.
    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        mut word: &str,
        paths: &mut Vec<Option<Path>>,
        ids: &mut Vec<u32>,
        check: &impl Fn(&[u32]) -> Result<()>,
    ) -> Result<()> {
        while !word.is_empty() {
            let (part, rest) = word.split_at(word.ceil_char_boundary(LONGEST_WORD));
            self.search(vocabulary, part, paths);
            let before = ids.len();
            let mut end = part.len();
            while let Some(Path { start, id, .. }) = paths[end] {
                // A run of unknown characters is one token.
                if id != self.unknown || ids[before..].last() != Some(&id) {
                    ids.push(id);
                }
                end = start as usize;
            }
            ids[before..].reverse();
            check(ids)?;
            word = rest;
        }
        Ok(())
    }

    /// Fills in the best path to the end of each character. Of equal ones, that with the longest last token wins.
    fn search(&self, vocabulary: &Vocabulary, word: &str, paths: &mut Vec<Option<Path>>) {
        paths.clear();
        paths.resize(word.len() + 1, None);
        for (start, letter) in word.char_indices() {
            let so_far = paths[start].map_or(0.0, |path| path.score);
            let next = start + letter.len_utf8();
            let last = word.len().min(start + vocabulary.longest()).max(next);
            for (end, best) in (next..).zip(&mut paths[next..=last]) {
                let id = word.get(start..end).and_then(|piece| vocabulary.plain_id(piece));
                let token = id.and_then(|id| Some((id, *self.scores.get(id as usize)?)));
                let unknown = (end == next).then_some((self.unknown, self.unknown_score));
                let Some((id, score)) = token.or(unknown) else { continue };
                let score = so_far + score;
                if best.is_none_or(|best| score > best.score) {
                    *best = Some(Path { score, start: start as u32, id });
                }
            }
        }
    }
}
