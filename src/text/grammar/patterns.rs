//! A template's patterns as terminals.

use super::lark::literal;
use crate::text::reply::pattern::{Kind, Lexeme};

/// What fills a pattern's places for a name and a key.
#[derive(Clone, Copy, Default)]
pub(super) struct Words<'a> {
    pub name: &'a str,
    pub key: &'a str,
}

impl Words<'_> {
    /// `lexemes` as the template writes them, and then `space`.
    pub fn exact(self, lexemes: &[Lexeme], space: &str) -> String {
        let mut parts = vec![];
        let mut text = String::new();
        for lexeme in lexemes {
            text += &lexeme.space;
            match self.spelling(lexeme) {
                Ok(spelling) => text += spelling,
                Err(regex) => parts.extend([literal(&std::mem::take(&mut text)), regex.into()]),
            }
        }
        parts.push(literal(&(text + space)));
        parts.join(" ")
    }

    /// `lexemes` as the parser takes them, with any white space between.
    pub fn loose(self, lexemes: &[Lexeme]) -> String {
        let parts = lexemes.iter().map(|lexeme| self.spelling(lexeme).map_or_else(str::to_owned, literal));
        format!(r#"("" {})"#, parts.collect::<Vec<_>>().join(r" /[ \t\r\n\f]*/ "))
    }

    /// Its text, or else a regular expression.
    fn spelling<'a>(&'a self, lexeme: &'a Lexeme) -> Result<&'a str, &'static str> {
        match lexeme.kind {
            Kind::Name => Ok(self.name),
            Kind::Key | Kind::SameKey => Ok(self.key),
            Kind::Id => Err("/[0-9A-Za-z_-]{1,40}/"),
            Kind::Number => Err("/[0-9]{1,6}/"),
            _ => Ok(&lexeme.text),
        }
    }
}

/// `lexemes`, with `space` before the first in place of its own.
pub(super) fn led_by(space: &str, lexemes: &[Lexeme]) -> Vec<Lexeme> {
    let mut lexemes = lexemes.to_vec();
    lexemes.iter_mut().take(1).for_each(|first| first.space = space.into());
    lexemes
}
