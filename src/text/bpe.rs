//! Byte-pair encoding of one word.
//!
//! The `tokenizers` crate's model is built from a separate string for every token and every half of a
//! merge. With Gemma's 262,144 tokens, that costs too much memory and start-up time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Once;

use hashbrown::HashMap;

use super::alphabet::fallback_token;
use super::vocabulary::Vocabulary;
use crate::error::{Result, error};

/// The bytes of a word that are merged at a time. Merging takes fifty times their memory, and for SentencePiece a whole
/// text is one word.
const WINDOW: usize = 1 << 14;

pub(super) struct Bpe {
    pub ranking: Ranking,
    /// A word that is a token already is not built from merges.
    pub prefers_whole_words: bool,
    pub byte_fallback: bool,
    pub unknown: Option<u32>,
    /// A run of unknown characters becomes one token.
    pub fuses_unknown: bool,
}

/// What decides which neighbours merge first.
pub(super) enum Ranking {
    Merges(Merges),
    /// SentencePiece: those whose joined text is the token with the highest score.
    Scores(Vec<f32>),
}

#[derive(Default)]
pub(super) struct Merges {
    by_pair: HashMap<(u32, u32), Merge>,
    joined: String,
}

#[derive(Clone, Copy)]
struct Merge {
    rank: u32,
    id: u32,
}

impl Merges {
    /// Adds the merge that ranks after all those added before.
    pub fn push(&mut self, vocabulary: &Vocabulary, left: &str, right: &str) -> Result<()> {
        self.joined.clear();
        self.joined.extend([left, right]);
        let [Some(left_id), Some(right_id), Some(id)] =
            [left, right, &self.joined].map(|text| vocabulary.id(text))
        else {
            return Err(damaged_merge(&format!("{left} {right}")));
        };
        if !vocabulary.is_control(id) {
            let rank = self.by_pair.len() as u32;
            self.by_pair.entry((left_id, right_id)).or_insert(Merge { rank, id });
        }
        Ok(())
    }

    /// Like [`Self::push`], for a merge written as `left right`.
    pub fn push_line(&mut self, vocabulary: &Vocabulary, line: &str) -> Result<()> {
        // The left token may itself be a space.
        let space = line.bytes().skip(1).position(|byte| byte == b' ').ok_or_else(|| damaged_merge(line))?;
        self.push(vocabulary, &line[..=space], &line[space + 2..])
    }

    pub fn reserve(&mut self, count: usize) {
        self.by_pair.reserve(count);
    }
}

fn damaged_merge(merge: &str) -> crate::Error {
    error!(
        InvalidModel,
        "the tokenizer's merge {merge:?} does not fit its vocabulary. Download or convert the model again"
    )
}

/// A span of the word, in a linked list. A symbol that its left neighbour absorbed is empty.
#[derive(Clone, Copy)]
struct Symbol {
    start: u32,
    end: u32,
    id: Option<u32>,
    previous: Option<u32>,
    next: Option<u32>,
}

/// Buffers that one text's words share.
#[derive(Default)]
pub(super) struct Scratch {
    symbols: Vec<Symbol>,
    /// A merge's rank above the index of its left symbol, so the best and leftmost comes first.
    candidates: BinaryHeap<Reverse<u64>>,
}

impl Bpe {
    /// `check` sees the ids as they grow, and may end it early.
    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        word: &str,
        scratch: &mut Scratch,
        ids: &mut Vec<u32>,
        check: &impl Fn(&[u32]) -> Result<()>,
    ) -> Result<()> {
        if self.prefers_whole_words
            && let Some(id) = vocabulary.plain_id(word)
        {
            ids.push(id);
            return check(ids);
        }
        let before = ids.len();
        let mut window = WINDOW;
        while !self.encode_in_windows(vocabulary, word, window, scratch, ids, check)? {
            ids.truncate(before);
            window = window.saturating_mul(4);
        }
        Ok(())
    }

    /// Gives the tokens that merging the whole word would, or else `false`.
    ///
    /// Tokens are a word's encoding exactly if each two neighbours stay apart when merged on their own, as any
    /// neighbours in a window's result do. So each window starts with a token from well within the one before, and
    /// has to find that token again.
    pub(super) fn encode_in_windows(
        &self,
        vocabulary: &Vocabulary,
        mut rest: &str,
        window: usize,
        scratch: &mut Scratch,
        ids: &mut Vec<u32>,
        check: &impl Fn(&[u32]) -> Result<()>,
    ) -> Result<bool> {
        let mut overlap = None;
        let mut after_unknown = false;
        loop {
            let part = &rest[..rest.ceil_char_boundary(window)];
            self.split(vocabulary, part, &mut scratch.symbols);
            self.merge(vocabulary, part, scratch);
            let mut symbols = scratch.symbols.iter().filter(|symbol| symbol.start < symbol.end);
            if overlap.is_some() && symbols.next().map(|first| first.end) != overlap {
                return Ok(false);
            }
            let is_last = part.len() == rest.len();
            let mut latest = None;
            for symbol in symbols.take_while(|symbol| is_last || symbol.end as usize <= window - window / 8) {
                let text = &part[symbol.start as usize..symbol.end as usize];
                self.push(vocabulary, symbol.id.ok_or(text), &mut after_unknown, ids);
                latest = Some(symbol);
            }
            check(ids)?;
            let Some(latest) = latest.filter(|_| !is_last) else { return Ok(is_last) };
            rest = &rest[latest.start as usize..];
            overlap = Some(latest.end - latest.start);
        }
    }

    /// Adds a token, or what stands for a character that has none.
    fn push(
        &self,
        vocabulary: &Vocabulary,
        token: Result<u32, &str>,
        after_unknown: &mut bool,
        ids: &mut Vec<u32>,
    ) {
        let count = ids.len();
        match token {
            Ok(id) => ids.push(id),
            Err(text) => ids.extend(self.fall_back(vocabulary, text).into_iter().flatten()),
        }
        let is_unknown = ids.len() == count;
        if is_unknown && !(*after_unknown && self.fuses_unknown) {
            ids.extend(self.unknown);
        }
        *after_unknown = is_unknown;
    }

    /// The left token, the right one and the one that they make, first merge first.
    #[cfg(not(target_family = "wasm"))]
    pub fn merges(&self) -> Vec<[u32; 3]> {
        let Ranking::Merges(merges) = &self.ranking else { return vec![] };
        let mut all: Vec<_> = merges.by_pair.iter().collect();
        all.sort_unstable_by_key(|(_, merge)| merge.rank);
        all.into_iter().map(|(&(left, right), merge)| [left, right, merge.id]).collect()
    }

    /// The byte tokens for a character that the vocabulary lacks.
    fn fall_back(&self, vocabulary: &Vocabulary, text: &str) -> Option<Vec<u32>> {
        let tokens = text.bytes().map(|byte| vocabulary.id(&fallback_token(byte)));
        self.byte_fallback.then(|| tokens.collect()).flatten()
    }

    fn split(&self, vocabulary: &Vocabulary, word: &str, symbols: &mut Vec<Symbol>) {
        symbols.clear();
        for (start, letter) in word.char_indices() {
            let end = start + letter.len_utf8();
            let text = &word[start..end];
            let id = vocabulary.plain_id(text);
            if id.is_none() && self.unknown.is_none() && self.fall_back(vocabulary, text).is_none() {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!("the text holds bytes that the model has no token for; they are left out");
                });
                continue;
            }
            let index = symbols.len() as u32;
            if let Some(last) = symbols.last_mut() {
                last.next = Some(index);
            }
            let previous = index.checked_sub(1);
            symbols.push(Symbol { start: start as u32, end: end as u32, id, previous, next: None });
        }
    }

    fn merge(&self, vocabulary: &Vocabulary, word: &str, Scratch { symbols, candidates }: &mut Scratch) {
        // The candidate for merging a symbol with the next, and the token that it makes.
        let merge_at = |symbols: &[Symbol], left: u32| {
            let first = symbols[left as usize];
            let second = symbols[first.next? as usize];
            let Merge { rank, id } = match &self.ranking {
                Ranking::Merges(merges) => *merges.by_pair.get(&(first.id?, second.id?))?,
                Ranking::Scores(scores) => {
                    let id = vocabulary.plain_id(&word[first.start as usize..second.end as usize])?;
                    Merge { rank: rank_of_score(*scores.get(id as usize)?), id }
                }
            };
            Some((Reverse(u64::from(rank) << 32 | u64::from(left)), id))
        };
        candidates.extend((0..symbols.len() as u32).filter_map(|left| Some(merge_at(symbols, left)?.0)));
        while let Some(candidate) = candidates.pop() {
            let left = candidate.0 as u32;
            let first = symbols[left as usize];
            // An earlier merge may have changed either symbol.
            let still_valid = merge_at(symbols, left).filter(|(current, _)| *current == candidate);
            let (Some((_, id)), Some(right)) = (still_valid, first.next) else { continue };
            let second = symbols[right as usize];
            symbols[left as usize] = Symbol { end: second.end, id: Some(id), next: second.next, ..first };
            symbols[right as usize] = Symbol { start: second.end, next: None, ..second };
            if let Some(next) = second.next {
                symbols[next as usize].previous = Some(left);
            }
            for changed in [first.previous, Some(left)].into_iter().flatten() {
                if let Some((candidate, _)) = merge_at(symbols, changed) {
                    candidates.push(candidate);
                }
            }
        }
    }
}

/// Maps higher scores to lower ranks.
fn rank_of_score(score: f32) -> u32 {
    // Adding zero turns -0 into 0, so that the two tie.
    let bits = (score + 0.0).to_bits();
    if score < 0.0 { bits } else { i32::MAX as u32 - (bits & i32::MAX as u32) }
}
