//! The fixed text that a template writes around the parts of a reply.

use std::ops::Deref;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::text) enum Kind {
    /// Such as `<tool_call>` or `[ARGS]`, which prose hardly ever holds.
    Tag,
    /// Any other word or sign.
    Text,
    // The rest stand for what differs from reply to reply.
    Name,
    Key,
    /// The key again, in the tag that closes its value.
    SameKey,
    Id,
    Number,
    Value,
    Content,
    Reasoning,
}

#[derive(Debug, Clone)]
pub(in crate::text) struct Lexeme {
    /// The white space before it. A grammar writes it, but the parser takes any.
    pub space: String,
    pub text: String,
    pub kind: Kind,
}

impl Lexeme {
    pub fn is_fixed(&self) -> bool {
        matches!(self.kind, Kind::Tag | Kind::Text)
    }

    pub fn is_tag(&self) -> bool {
        self.kind == Kind::Tag
    }
}

impl PartialEq for Lexeme {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && (!self.is_fixed() || self.text == other.text)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::text) struct Pattern(pub Vec<Lexeme>);

impl Pattern {
    /// Each of `words` becomes a lexeme of its kind, wherever it stands. White space at the end is left out.
    pub fn lex(text: &str, words: &[(&str, Kind)]) -> Self {
        let mut lexemes = vec![];
        let mut rest = text.trim_ascii_end();
        while !rest.is_empty() {
            let (space, start) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
            let (length, kind) = first_lexeme(start, words);
            lexemes.push(Lexeme { space: space.into(), text: start[..length].into(), kind });
            rest = &start[length..];
        }
        Self(lexemes)
    }

    pub fn of(text: &str) -> Self {
        Self::lex(text, &[])
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.iter().any(|lexeme| lexeme.kind == kind)
    }

    /// The white space that the template writes before it.
    pub fn lead(&self) -> &str {
        self.first().map_or("", |first| &first.space)
    }

    /// Without its lead.
    pub fn text(&self) -> String {
        spell(self).split_off(self.lead().len())
    }

    /// Whether `text` ends in it, white space aside.
    pub fn ends(&self, text: &str) -> bool {
        let strip = |rest, lexeme: &Lexeme| str::trim_ascii_end(rest).strip_suffix(&lexeme.text);
        self.iter().rev().try_fold(text, strip).is_some()
    }
}

impl Deref for Pattern {
    type Target = [Lexeme];

    fn deref(&self) -> &[Lexeme] {
        &self.0
    }
}

impl From<&[Lexeme]> for Pattern {
    fn from(lexemes: &[Lexeme]) -> Self {
        Self(lexemes.to_vec())
    }
}

/// The text that `lexemes` were made of.
pub(in crate::text) fn spell(lexemes: &[Lexeme]) -> String {
    lexemes.iter().flat_map(|lexeme| [&*lexeme.space, &lexeme.text]).collect()
}

/// Its length and kind.
fn first_lexeme(text: &str, words: &[(&str, Kind)]) -> (usize, Kind) {
    let word_at = |at: usize| words.iter().find(|(word, _)| text[at..].starts_with(word));
    if let Some(&(word, kind)) = word_at(0) {
        return (word.len(), kind);
    }
    let run_end = |from: usize, belongs: fn(char) -> bool| {
        let mut letters = text[from..].char_indices().map(|(at, letter)| (from + at, letter));
        letters
            .find(|&(at, letter)| !belongs(letter) || word_at(at).is_some())
            .map_or(text.len(), |(at, _)| at)
    };
    let tag = |closer: char, belongs: fn(char) -> bool| {
        let end = run_end(1, belongs);
        if end > 1 && text[end..].starts_with(closer) { (end + 1, Kind::Tag) } else { (1, Kind::Text) }
    };
    match text.chars().next().unwrap_or_default() {
        '<' => tag('>', |letter| !"<>[]\"".contains(letter) && !letter.is_whitespace()),
        '[' => tag(']', |letter| letter.is_ascii_uppercase() || "/_ ".contains(letter)),
        '0'..='9' => (run_end(0, |letter| letter.is_ascii_digit()), Kind::Number),
        first if first.is_alphabetic() => {
            (run_end(0, |letter| letter.is_alphabetic() || letter == '_'), Kind::Text)
        }
        sign => (sign.len_utf8(), Kind::Text),
    }
}
