//! Hides from the Markdown parser the characters that it would swallow.
//!
//! The parser reads a copy in which those are replaced byte for byte, so its offsets lead back to what was written.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

use crate::emphasis::{self, is_unspaced};
use crate::formulas::Formulas;

/// Punctuation that means nothing in Markdown.
const INERT: u8 = b'%';

pub struct Masked {
    pub text: String,
    pub formulas: Formulas,
}

impl Masked {
    pub fn new(source: &str) -> Self {
        let mut bytes = source.as_bytes().to_vec();
        mask_characters(source, &mut bytes);
        mask_line_marks(source, &mut bytes);
        for run in emphasis::doubtful_runs(source) {
            bytes[run].fill(INERT);
        }
        let code = mask_pipes_in_code(&mut bytes);
        let formulas = Formulas::find(source, &code);
        for formula in &formulas.closed {
            bytes[formula.source.clone()].fill(INERT);
        }
        Self { text: String::from_utf8_lossy(&bytes).into_owned(), formulas }
    }
}

fn mask_characters(source: &str, bytes: &mut [u8]) {
    let mut previous = '\n';
    for (at, character) in source.char_indices() {
        let rest = &source[at + character.len_utf8()..];
        let is_masked = match character {
            // No escapes, HTML or entities.
            '\\' | '<' | '&' | '\0' => true,
            '*' | '_' | '|' | '~' => previous == '\\',
            // No definitions of links.
            ':' => previous == ']',
            '\r' => !rest.is_empty() && !rest.starts_with('\n'),
            // As punctuation, these let emphasis begin and end beside them.
            _ => is_unspaced(character),
        };
        if is_masked {
            bytes[at..at + character.len_utf8()].fill(INERT);
        }
        previous = character;
    }
}

fn mask_line_marks(source: &str, bytes: &mut [u8]) {
    let mut end = 0;
    let mut follows_number = false;
    for line in source.split_inclusive('\n') {
        end += line.len();
        let start = end - line.trim_start().len();
        let line = line.trim();
        let last = (start + line.len()).saturating_sub(1);
        let is_figures = line.bytes().all(|byte| b"0123456789+-*=.,() ".contains(&byte));
        // A sum in columns is no list, and the line under it makes no heading.
        let continues_sum = follows_number && is_figures && line.starts_with(['+', '-', '*', '=']);
        let is_lone_sign = matches!(line, "-" | "+" | "*" | "=" | "--" | "==");
        let is_comparison = line.strip_prefix('>').is_some_and(|rest| {
            rest.starts_with(">>") || rest.starts_with(|next: char| next == '=' || next.is_ascii_digit())
        });
        if continues_sum || is_lone_sign || is_comparison {
            bytes[start] = INERT;
        }
        // "42." is an answer, not an empty item.
        if is_figures && line.ends_with(['.', ')']) {
            bytes[last] = INERT;
        }
        // A heading would lose it.
        if line.ends_with('#') {
            bytes[last] = INERT;
        }
        let is_number = is_figures && line.starts_with(|first: char| first.is_ascii_digit());
        follows_number = continues_sum || (is_number && !line.contains(". ") && !line.contains(") "));
    }
}

/// Keeps pipes in code from ending a table's cell. Returns where code is, in order.
fn mask_pipes_in_code(bytes: &mut [u8]) -> Vec<Range<usize>> {
    let text = String::from_utf8_lossy(bytes).into_owned();
    let mut code = vec![];
    for (event, range) in Parser::new(&text).into_offset_iter() {
        if matches!(event, Event::Code(_)) && !bytes[range.clone()].contains(&b'\n') {
            bytes[range.clone()].iter_mut().filter(|byte| **byte == b'|').for_each(|byte| *byte = INERT);
        }
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            code.push(range);
        }
    }
    code
}
