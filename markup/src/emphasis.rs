//! Tells emphasis from the stars and tildes of sums and names, by their neighbours.

use std::ops::Range;

/// Whether it is of a script that has no spaces between words, or is such a script's punctuation.
pub fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{0E00}'..='\u{0EFF}' | '\u{2E80}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7AF}' | '\u{F900}'..='\u{FAFF}'
        | '\u{FE30}'..='\u{FE4F}' | '\u{FF00}'..='\u{FFEF}' | '\u{20000}'..='\u{3FFFF}')
}

/// Where words have no spaces, bold text touches its neighbours. But one star there is a product: `长*宽*高`.
fn is_operand(character: char, run_length: usize) -> bool {
    character.is_alphanumeric() && (run_length == 1 || !is_unspaced(character))
}

/// The text before and after the whole run that `marks` is a part of.
fn sides<'a>(source: &'a str, marks: &Range<usize>) -> (&'a str, &'a str) {
    let (before, rest) = source.split_at_checked(marks.start).unwrap_or_default();
    let mark = first(rest);
    (before.trim_end_matches(mark), rest.trim_start_matches(mark))
}

fn first(text: &str) -> char {
    text.chars().next().unwrap_or(' ')
}

fn last(text: &str) -> char {
    text.chars().next_back().unwrap_or(' ')
}

pub fn can_open(source: &str, marks: &Range<usize>) -> bool {
    let (before, after) = sides(source, marks);
    let outside = last(before.trim_end_matches(['_', '\'']));
    let inside = first(after);
    // `**.gitignore**` and `**/etc**` are bold, but `*.py` and `*/` are patterns.
    let is_pattern = marks.len() == 1 && "./".contains(inside);
    let follows_operand = is_operand(outside, source.len() - before.len() - after.len())
        || ")]}.^\\".contains(outside) && !is_unspaced(inside);
    !follows_operand && !is_pattern && !inside.is_whitespace() && !")]},;=".contains(inside)
}

pub fn can_close(source: &str, marks: &Range<usize>) -> bool {
    let (before, after) = sides(source, marks);
    let inside = last(before);
    let outside = first(after.trim_start_matches('_'));
    let is_pattern = "/.".contains(inside) && "/.".contains(outside) && (marks.len() == 1 || outside == '/');
    let precedes_operand = is_operand(outside, source.len() - before.len() - after.len())
        || "([{".contains(outside) && !is_unspaced(inside);
    !precedes_operand && !is_pattern && !inside.is_whitespace() && !"([{".contains(inside)
}

/// Runs of marks that can neither open nor close, and would otherwise pair with one that can.
pub fn doubtful_runs(source: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    source.as_bytes().chunk_by(|a, b| a == b).filter_map(move |run| {
        let marks = end..end + run.len();
        end = marks.end;
        match run {
            [b'~'] => return Some(marks),
            [b'*' | b'_', ..] | [b'~', b'~'] => {}
            _ => return None,
        }
        let before = last(&source[..marks.start]);
        let after = first(&source[marks.end..]);
        let is_bullet_or_rule = (before.is_whitespace() || before == '>') && after.is_whitespace();
        (!is_bullet_or_rule && !can_open(source, &marks) && !can_close(source, &marks)).then_some(marks)
    })
}
