//! Reads GBNF.

use std::collections::HashMap;
use std::fmt::Display;

use super::{Expression, Set};
use crate::error::{Error, Result, error};
use crate::text::Tokenizer;

/// Each level is up to two of the 30 that llguidance takes.
const MAX_NESTING: usize = 12;
const MAX_REPEATS: u32 = 100_000;

/// `root` comes first.
pub(super) fn rules(source: &str, tokenizer: &Tokenizer) -> Result<Vec<Expression>> {
    let mut reader = Reader { source, rest: source, tokenizer, indices: HashMap::new(), rules: Vec::new() };
    reader.index("root");
    reader.skip_space(true);
    while !reader.rest.is_empty() {
        let name = reader.name();
        reader.skip_space(false);
        if name.is_empty() || !reader.take("::=") {
            return Err(reader.fault("a rule such as `name ::= …` should start here"));
        }
        reader.skip_space(true);
        let index = reader.index(name);
        reader.rules[index].1 = Some(reader.choice(0)?);
        if !reader.rest.is_empty() && !reader.rest.starts_with(['\n', '\r']) {
            return Err(reader.fault("the rule should end here"));
        }
        reader.skip_space(true);
    }
    let defined = |(name, rule): (&str, Option<Expression>)| {
        rule.ok_or_else(|| error!(InvalidRequest, "the grammar has no rule `{name}`. Define it"))
    };
    reader.rules.into_iter().map(defined).collect()
}

struct Reader<'a> {
    source: &'a str,
    rest: &'a str,
    tokenizer: &'a Tokenizer,
    indices: HashMap<&'a str, usize>,
    rules: Vec<(&'a str, Option<Expression>)>,
}

impl<'a> Reader<'a> {
    fn choice(&mut self, depth: usize) -> Result<Expression> {
        let mut options = vec![self.sequence(depth)?];
        while self.take("|") {
            self.skip_space(true);
            options.push(self.sequence(depth)?);
        }
        Ok(if options.len() == 1 { options.remove(0) } else { Expression::Choice(options) })
    }

    fn sequence(&mut self, depth: usize) -> Result<Expression> {
        let mut parts = Vec::new();
        while let Some(mut part) = self.atom(depth)? {
            self.skip_space(depth > 0);
            for stacked in depth.. {
                let Some((least, most)) = self.repetition()? else { break };
                if stacked > MAX_NESTING {
                    return Err(self.fault("repetitions are nested too deeply"));
                }
                part = Expression::Repeat(Box::new(part), least, most);
                self.skip_space(depth > 0);
            }
            parts.push(part);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Expression::Sequence(parts) })
    }

    fn atom(&mut self, depth: usize) -> Result<Option<Expression>> {
        Ok(Some(if self.take("\"") {
            let mut letters = Vec::new();
            while !self.take("\"") {
                letters.push(self.character().map(|code| Expression::Character(vec![code..=code]))?);
            }
            Expression::Sequence(letters)
        } else if self.take("[") {
            self.class()?
        } else if self.take(".") {
            Expression::Character(vec![0..=char::MAX.into()])
        } else if self.rest.starts_with(['<', '!']) {
            self.token()?
        } else if self.take("(") {
            if depth == MAX_NESTING {
                return Err(self.fault("parentheses are nested too deeply"));
            }
            self.skip_space(true);
            let group = self.choice(depth + 1)?;
            self.expect(")")?;
            group
        } else {
            match self.name() {
                "" => return Ok(None),
                name => Expression::Rule(self.index(name)),
            }
        }))
    }

    fn repetition(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(sign) {
                return Ok(Some(bounds));
            }
        }
        if !self.take("{") {
            return Ok(None);
        }
        let least = self.number();
        let most = if self.take(",") { self.number() } else { least };
        self.expect("}")?;
        match least {
            Some(least) if (least..=MAX_REPEATS).contains(&most.unwrap_or(least)) => Ok(Some((least, most))),
            _ => {
                Err(self.fault(format_args!("a repetition needs ascending counts of at most {MAX_REPEATS}")))
            }
        }
    }

    fn class(&mut self) -> Result<Expression> {
        let is_negated = self.take("^");
        let mut ranges = Vec::new();
        while !self.take("]") {
            let first = self.character()?;
            let is_range = !self.rest.starts_with("-]") && self.take("-");
            ranges.push(first..=if is_range { self.character()? } else { first });
        }
        // Surrogates are no characters, and so cannot bound a range.
        ranges.extend(is_negated.then_some(0xD800..=0xDFFF));
        self.set(ranges, is_negated, char::MAX.into()).map(Expression::Character)
    }

    fn token(&mut self) -> Result<Expression> {
        let is_negated = self.take("!");
        let mut ranges = Vec::new();
        if self.take("<[") {
            while ranges.is_empty() || self.take(",") {
                let first = self.number();
                let last = if self.take("-") { self.number() } else { first };
                let (first, last) =
                    first.zip(last).ok_or_else(|| self.fault("a token id should stand here"))?;
                ranges.push(first..=last);
            }
            self.expect("]>")?;
        } else {
            let (text, rest) = self.rest.split_at(self.rest.find('>').map_or(0, |end| end + 1));
            let id = self.tokenizer.vocabulary.id(text);
            let id =
                id.ok_or_else(|| self.fault(format_args!("`{text}` is not one of the model's tokens")))?;
            ranges.push(id..=id);
            self.rest = rest;
        }
        self.set(ranges, is_negated, self.tokenizer.vocabulary.len() as u32 - 1).map(Expression::Token)
    }

    fn set(&self, mut ranges: Set, is_negated: bool, last: u32) -> Result<Set> {
        if ranges.iter().any(|range| range.is_empty() || *range.end() > last) {
            return Err(self.fault(format_args!("a range must ascend, and end at {last} or before")));
        }
        ranges.sort_by_key(|range| *range.start());
        if is_negated {
            let mut gaps = Vec::new();
            let mut next = 0;
            for range in ranges.iter().chain([&(last + 1..=last + 1)]) {
                gaps.extend((next < *range.start()).then(|| next..=range.start() - 1));
                next = next.max(range.end() + 1);
            }
            ranges = gaps;
        }
        if ranges.is_empty() { Err(self.fault("this set is empty")) } else { Ok(ranges) }
    }

    fn character(&mut self) -> Result<u32> {
        let digits = match (self.take("\\"), self.letter()?) {
            (true, 'x') => 2,
            (true, 'u') => 4,
            (true, 'U') => 8,
            (true, 'n') => return Ok('\n'.into()),
            (true, 'r') => return Ok('\r'.into()),
            (true, 't') => return Ok('\t'.into()),
            (true, letter) if !letter.is_ascii_punctuation() => {
                return Err(self.fault(format_args!("`\\{letter}` is not an escape")));
            }
            (_, letter) => return Ok(letter.into()),
        };
        let code = self.rest.get(..digits).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let code = code.filter(|&code| char::from_u32(code).is_some());
        let code = code
            .ok_or_else(|| self.fault(format_args!("{digits} hexadecimal digits should name a character")))?;
        self.rest = &self.rest[digits..];
        Ok(code)
    }

    fn letter(&mut self) -> Result<char> {
        let letter =
            self.rest.chars().next().ok_or_else(|| self.fault("a string or a class is not closed"))?;
        self.rest = &self.rest[letter.len_utf8()..];
        Ok(letter)
    }

    fn number(&mut self) -> Option<u32> {
        self.skip_space(false);
        let digits = self.take_while(|letter| letter.is_ascii_digit());
        self.skip_space(false);
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX))
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_'))
    }

    fn index(&mut self, name: &'a str) -> usize {
        *self.indices.entry(name).or_insert_with(|| {
            self.rules.push((name, None));
            self.rules.len() - 1
        })
    }

    fn skip_space(&mut self, newlines_too: bool) {
        loop {
            self.take_while(|letter| {
                matches!(letter, ' ' | '\t') || newlines_too && matches!(letter, '\n' | '\r')
            });
            if !self.take("#") {
                return;
            }
            self.take_while(|letter| !matches!(letter, '\n' | '\r'));
        }
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|letter| !belongs(letter)).unwrap_or(self.rest.len()));
        taken
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.take(text) { Ok(()) } else { Err(self.fault(format_args!("`{text}` is missing"))) }
    }

    fn fault(&self, problem: impl Display) -> Error {
        let read = &self.source[..self.source.len() - self.rest.len()];
        let line = read.matches('\n').count() + 1;
        let column = read.chars().rev().take_while(|&letter| letter != '\n').count() + 1;
        error!(
            InvalidRequest,
            "the grammar is not valid GBNF at line {line}, column {column}: {problem}. Correct it"
        )
    }
}
