//! Translates a schema's `pattern`, which is JavaScript's or Python's, into the `regex` crate's syntax.
//!
//! That has no assertions. Lookaheads at the start become patterns of their own, and other assertions are dropped.

use super::complement;

pub(super) struct Translated {
    /// A text must hold a match of each.
    pub patterns: Vec<String>,
    /// Otherwise they also take some texts that the original does not.
    pub is_exact: bool,
}

pub(super) fn translate(source: &str) -> Translated {
    let mut translator = Translator { rest: source, is_exact: true, ..Translator::default() };
    if translator.run().is_none() {
        return Translated { patterns: vec![], is_exact: false };
    }
    let Translator { written, lookaheads, has_alternatives, mut is_exact, .. } = translator;
    if lookaheads.is_empty() || has_alternatives {
        return Translated { patterns: vec![written], is_exact: is_exact && lookaheads.is_empty() };
    }
    let mut patterns = vec![format!("^{written}")];
    for (must_match, lookahead) in lookaheads {
        let anchored = format!("^(?:{lookahead})");
        let pattern = if must_match { Some(anchored) } else { complement::of(&anchored) };
        is_exact &= pattern.is_some();
        patterns.extend(pattern);
    }
    Translated { patterns, is_exact }
}

/// The one pattern that means the same, if there is one.
pub(super) fn exactly(source: &str) -> Option<String> {
    let Translated { mut patterns, is_exact } = translate(source);
    patterns.pop().filter(|_| is_exact && patterns.is_empty())
}

/// Matches these whole texts.
pub(super) fn any_of<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    let texts: Vec<String> = texts.map(|text| text.chars().map(literal).collect()).collect();
    format!("^(?:{})$", texts.join("|"))
}

pub(super) fn literal(letter: char) -> String {
    if letter.is_ascii_alphanumeric() || !letter.is_ascii() {
        letter.into()
    } else {
        format!(r"\x{:02x}", letter as u8)
    }
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a str,
    written: String,
    /// Where each open group starts in `written`.
    groups: Vec<(usize, Group)>,
    /// Those at the start, each with whether it must match or must not.
    lookaheads: Vec<(bool, String)>,
    has_alternatives: bool,
    is_exact: bool,
}

#[derive(Clone, Copy)]
enum Group {
    Plain,
    Ahead { must_match: bool },
    Behind,
}

impl Translator<'_> {
    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn skips(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// `None` if nothing of the pattern can be kept.
    fn run(&mut self) -> Option<()> {
        while let Some(letter) = self.next() {
            match letter {
                '\\' => {
                    let escape = self.escape(false)?;
                    self.written += &escape;
                }
                '[' => self.class()?,
                '(' => self.open()?,
                ')' => self.close()?,
                '{' => self.count(),
                _ => {
                    self.has_alternatives |= letter == '|' && self.groups.is_empty();
                    self.written.push(letter);
                }
            }
        }
        self.groups.is_empty().then_some(())
    }

    fn open(&mut self) -> Option<()> {
        let group = match () {
            () if self.skips("?=") => Group::Ahead { must_match: true },
            () if self.skips("?!") => Group::Ahead { must_match: false },
            () if self.skips("?<=") || self.skips("?<!") => Group::Behind,
            () => Group::Plain,
        };
        self.groups.push((self.written.len(), group));
        if let Group::Plain = group {
            // llguidance gives some names a meaning.
            if self.skips("?<") || self.skips("?P<") {
                self.rest = self.rest.split_once('>')?.1;
            }
            self.written.push('(');
        }
        Some(())
    }

    fn close(&mut self) -> Option<()> {
        let (start, group) = self.groups.pop()?;
        match group {
            Group::Plain => self.written.push(')'),
            Group::Ahead { must_match }
                if self.groups.is_empty() && matches!(&self.written[..start], "" | "^") =>
            {
                self.lookaheads.push((must_match, self.written.split_off(start)));
            }
            _ => {
                self.written.replace_range(start.., "(?:)");
                self.is_exact = false;
            }
        }
        Some(())
    }

    /// A brace that starts no count is itself.
    fn count(&mut self) {
        let inside =
            &self.rest[..self.rest.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b',').count()];
        let is_count = inside.starts_with(|first: char| first.is_ascii_digit())
            && self.rest[inside.len()..].starts_with('}');
        self.written += if is_count { "{" } else { r"\{" };
    }

    fn class(&mut self) -> Option<()> {
        if self.skips("^]") {
            self.written += "(?s:.)";
            return Some(());
        }
        let mut class = String::from(if self.skips("^") { "[^" } else { "[" });
        // Whether a `-` here makes a range, and whether one just did.
        let mut can_start_range = false;
        let mut is_in_range = false;
        while !self.skips("]") {
            let ends_no_range = self.rest.starts_with("-]")
                || ["-\\d", "-\\w", "-\\s"].iter().any(|set| self.rest.starts_with(set));
            let member = match self.next()? {
                '-' if can_start_range && !ends_no_range => "-".into(),
                '\\' => self.escape(true)?,
                letter => literal(letter),
            };
            let is_set = member.starts_with('[')
                || [r"\s", r"\S", r"\p", r"\P"].iter().any(|set| member.starts_with(set));
            can_start_range = !is_set && !is_in_range && member != "-";
            is_in_range = member == "-";
            class += &member;
        }
        self.written.extend([&class, "]"]);
        Some(())
    }

    fn escape(&mut self, is_in_class: bool) -> Option<String> {
        Some(match self.next()? {
            'd' => "[0-9]".into(),
            'D' => "[^0-9]".into(),
            'w' => "[0-9A-Za-z_]".into(),
            'W' => "[^0-9A-Za-z_]".into(),
            'b' if is_in_class => literal('\x08'),
            'b' | 'B' => {
                self.is_exact = false;
                String::new()
            }
            'A' => "^".into(),
            'Z' | 'z' => "$".into(),
            '0' => literal('\0'),
            'c' => literal(char::from(self.next().filter(char::is_ascii_alphabetic)? as u8 % 32)),
            // They refer back to a group.
            '1'..='9' | 'k' => return None,
            kind @ ('p' | 'P' | 'u' | 'x') if self.rest.starts_with('{') => {
                let (name, rest) = self.rest.split_once('}')?;
                self.rest = rest;
                format!(r"\{kind}{name}}}")
            }
            kind @ ('u' | 'x') => {
                let (digits, rest) = self.rest.split_at_checked(if kind == 'u' { 4 } else { 2 })?;
                self.rest = rest;
                literal(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?)
            }
            kind @ ('s' | 'S' | 'p' | 'P' | 'n' | 'r' | 't' | 'f' | 'v') => format!(r"\{kind}"),
            other => literal(other),
        })
    }
}
