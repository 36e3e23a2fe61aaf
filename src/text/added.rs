//! Finds the tokens that are matched whole, before the rest of a text is split into words.

use std::mem::replace;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use crate::error::{Result, error};

#[derive(Debug, Clone, Default)]
pub(super) struct AddedToken {
    pub id: u32,
    pub text: String,
    pub is_control: bool,
    pub eats_space_before: bool,
    pub eats_space_after: bool,
    /// It does not match inside a word.
    pub stands_alone: bool,
}

impl AddedToken {
    /// GGUF files list some control tokens, such as Gemma 4's `<|tool_call>`, as text so that they are shown.
    pub fn is_structure(&self) -> bool {
        self.is_control || self.text.starts_with("<|") || self.text.ends_with("|>")
    }
}

pub(super) struct AddedTokens {
    tokens: Vec<AddedToken>,
    finder: AhoCorasick,
}

pub(super) enum Segment {
    Text(Range<usize>),
    Token(u32),
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>) -> Result<Self> {
        tokens.retain(|token| !token.text.is_empty());
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(tokens.iter().map(|token| &token.text))
            .map_err(|cause| {
                error!(InvalidModel, "the added tokens are unusable ({cause}). Download the model again")
            })?;
        Ok(Self { tokens, finder })
    }

    /// How many match by more than their own text.
    #[cfg(not(target_family = "wasm"))]
    pub fn irregular(&self) -> usize {
        self.tokens
            .iter()
            .filter(|token| token.eats_space_before || token.eats_space_after || token.stands_alone)
            .count()
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn eats_space_before(&self, id: u32) -> bool {
        self.tokens.iter().any(|token| token.id == id && token.eats_space_before)
    }

    fn find(&self, text: &str, from: usize) -> Option<(&AddedToken, Range<usize>)> {
        let found = self.finder.find(Input::new(text).range(from..))?;
        Some((&self.tokens[found.pattern()], found.range()))
    }

    /// Cuts `text` at its added tokens. One counts only where `allows(token, offset)`, given the offset after
    /// its first character.
    pub fn split(
        &self,
        text: &str,
        allows: impl Fn(&AddedToken, usize) -> bool,
    ) -> impl Iterator<Item = Segment> {
        let before = |range: Range<usize>| (!range.is_empty()).then_some(Segment::Text(range));
        let mut taken = 0;
        // Each round gives a token, with the text before it.
        let rounds = std::iter::from_fn(move || {
            let mut searched = taken;
            while let Some((token, Range { mut start, mut end })) = self.find(text, searched) {
                searched = end;
                let in_word =
                    || text[..start].ends_with(is_word_letter) || text[end..].starts_with(is_word_letter);
                if !allows(token, after_first_letter(text, start)) || token.stands_alone && in_word() {
                    continue;
                }
                if token.eats_space_before {
                    start = taken + text[taken..start].trim_end().len();
                }
                if token.eats_space_after {
                    end = text.len() - text[end..].trim_start().len();
                }
                return Some([before(replace(&mut taken, end)..start), Some(Segment::Token(token.id))]);
            }
            before(replace(&mut taken, text.len())..text.len()).map(|rest| [Some(rest), None])
        });
        rounds.flatten().flatten()
    }

    /// Puts `mark` after the first character of everything in `text` that spells a control token.
    pub fn mark_controls(&self, text: &str, mark: char) -> String {
        let mut marked = String::with_capacity(text.len());
        let mut copied = 0;
        while let Some((token, range)) = self.find(text, copied) {
            let offset = after_first_letter(text, range.start);
            marked.push_str(&text[copied..offset]);
            marked.extend(token.is_structure().then_some(mark));
            copied = offset;
        }
        marked + &text[copied..]
    }
}

fn after_first_letter(text: &str, start: usize) -> usize {
    text.ceil_char_boundary(start + 1)
}

fn is_word_letter(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}
