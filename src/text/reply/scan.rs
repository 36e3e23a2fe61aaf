//! Looks for patterns in text that may not be complete. Each look is bounded, so reading stays linear.

use super::Tool;
use super::pattern::{Kind, Lexeme, Pattern};

/// More white space than this does not lie within a pattern.
const MAX_SPACE_BYTES: usize = 64;
/// Of a name, a key or an id.
pub(super) const MAX_WORD_BYTES: usize = 256;

/// The text ends before the answer is known.
#[derive(Debug, Clone, Copy)]
pub(super) struct Undecided;

pub(super) type Decided<T> = Result<T, Undecided>;

/// Where a match ends, if there is one.
pub(super) type Seen<'a> = Decided<Option<Cursor<'a>>>;

/// A place in a reply.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub rest: &'a str,
    /// Nothing will follow `rest`.
    pub is_last: bool,
    /// How many bytes it has passed.
    pub at: usize,
    /// The latest that it has passed.
    pub name: &'a str,
    pub key: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(rest: &'a str, is_last: bool) -> Self {
        Self { rest, is_last, at: 0, name: "", key: "" }
    }

    pub fn skip(self, bytes: usize) -> Self {
        Self { rest: &self.rest[bytes..], at: self.at + bytes, ..self }
    }

    /// `None` at the end of the reply.
    pub fn peek(self) -> Decided<Option<char>> {
        if self.rest.is_empty() && !self.is_last { Err(Undecided) } else { Ok(self.rest.chars().next()) }
    }

    pub fn literal(self, text: &str) -> Seen<'a> {
        match () {
            () if self.rest.starts_with(text) => Ok(Some(self.skip(text.len()))),
            () if !self.is_last && text.starts_with(self.rest) => Err(Undecided),
            () => Ok(None),
        }
    }

    /// Of two that both could fit, the earlier in the list wins.
    pub fn any_literal(self, texts: &[&str]) -> Seen<'a> {
        first(texts, |text| self.literal(text))
    }

    /// The letters from here on that belong, up to about `most` bytes of them.
    pub fn run(self, most: usize, belongs: impl Fn(char) -> bool) -> Decided<&'a str> {
        let mut end = 0;
        while end < most
            && let Some(letter) = self.skip(end).peek()?.filter(|&letter| belongs(letter))
        {
            end += letter.len_utf8();
        }
        Ok(&self.rest[..end])
    }

    pub fn after_space(self) -> Decided<Self> {
        Ok(self.skip(self.run(MAX_SPACE_BYTES, |letter| letter.is_ascii_whitespace())?.len()))
    }

    /// Whether only white space is left of the reply.
    pub fn is_at_end(self) -> Decided<bool> {
        Ok(self.after_space()?.peek()?.is_none())
    }

    /// `pattern`, after its own lead or up to so many newlines.
    pub fn marker(self, pattern: &Pattern, newlines: usize) -> Seen<'a> {
        self.after_lead(pattern, newlines)?.exactly(pattern)
    }

    fn after_lead(self, pattern: &Pattern, newlines: usize) -> Decided<Self> {
        let own = self.literal(pattern.lead())?.map_or(0, |_| pattern.lead().len());
        Ok(self.skip(own.max(self.run(newlines, |letter| letter == '\n')?.len())))
    }

    /// The same for one that closes something, and so may be cut short by the end of the reply.
    pub fn closer(self, pattern: &Pattern, newlines: usize) -> Seen<'a> {
        let start = self.after_lead(pattern, newlines)?;
        let Some(first) = start.exactly(&pattern[..1])? else { return Ok(None) };
        let (end, count) = first.follow_partly(&pattern[1..])?;
        let has_tag = pattern[..=count].iter().any(Lexeme::is_tag);
        Ok((count + 1 == pattern.len() || has_tag && end.is_at_end()?).then_some(end))
    }

    /// `lexemes`, each after any white space.
    pub fn follow(self, lexemes: &[Lexeme]) -> Seen<'a> {
        if lexemes.is_empty() { Ok(Some(self)) } else { self.after_space()?.exactly(lexemes) }
    }

    /// As many of `lexemes` as are there, and their count.
    pub fn follow_partly(mut self, lexemes: &[Lexeme]) -> Decided<(Self, usize)> {
        for (count, lexeme) in lexemes.iter().enumerate() {
            let Some(end) = self.follow(std::slice::from_ref(lexeme))? else { return Ok((self, count)) };
            self = end;
        }
        Ok((self, lexemes.len()))
    }

    /// `lexemes`, with no white space before the first.
    pub fn exactly(self, lexemes: &[Lexeme]) -> Seen<'a> {
        let Some((lexeme, later)) = lexemes.split_first() else { return Ok(Some(self)) };
        let go_on = |seen: Option<Self>| seen.map_or(Ok(None), |end| end.follow(later));
        let word = match lexeme.kind {
            Kind::Tag | Kind::Text => return go_on(self.literal(&lexeme.text)?),
            Kind::SameKey => return go_on(self.literal(self.key)?),
            Kind::Name | Kind::Id => self.run(MAX_WORD_BYTES, Tool::is_name_letter)?,
            Kind::Number => self.run(MAX_WORD_BYTES, |letter| letter.is_ascii_digit())?,
            // It would be a closing tag.
            Kind::Key if self.peek()? == Some('/') => "",
            Kind::Key if later.first().is_some_and(|next| next.is_tag() || "\">".contains(&next.text)) => {
                self.run(MAX_WORD_BYTES, |letter| !"<>\"\n".contains(letter))?
            }
            Kind::Key => self.run(MAX_WORD_BYTES, |letter| Tool::is_name_letter(letter) || letter == '$')?,
            Kind::Value | Kind::Content | Kind::Reasoning => "",
        };
        // What follows may look like a part of the word, as in `functions.f:0`.
        let next = later.first().filter(|next| next.is_fixed());
        let shorter = next.and_then(|next| word.rfind(&next.text));
        first([Some(word.len()), shorter].into_iter().flatten().filter(|&end| end > 0), |end| {
            let after = self.skip(end);
            match lexeme.kind {
                Kind::Name => Self { name: &word[..end], ..after },
                Kind::Key => Self { key: &word[..end], ..after },
                _ => after,
            }
            .follow(later)
        })
    }
}

/// What `look` finds for the first item that it finds something for.
pub(super) fn first<T, U>(
    items: impl IntoIterator<Item = T>,
    look: impl FnMut(T) -> Decided<Option<U>>,
) -> Decided<Option<U>> {
    items.into_iter().map(look).find_map(Result::transpose).transpose()
}

/// How much of the text is certainly free of what `look` finds, and what it says of the place after that.
pub(super) fn find<'a, T>(
    start: Cursor<'a>,
    look: impl Fn(Cursor<'a>) -> Decided<Option<T>>,
) -> (usize, Decided<Option<T>>) {
    let mut places = start.rest.char_indices().map(|(at, _)| (at, look(start.skip(at))));
    places.find(|(_, seen)| !matches!(seen, Ok(None))).unwrap_or((start.rest.len(), Ok(None)))
}
