//! Finds TeX between `$`, `$$`, `\(` and `\[`, and leaves prices and shell variables alone.

use std::ops::Range;

use crate::line_start;

/// The most bytes from a formula's start to its end.
const MAX_BYTES: usize = 4096;

pub struct Formula {
    /// With its delimiters.
    pub source: Range<usize>,
    pub tex: String,
    pub is_display: bool,
}

#[derive(Default)]
pub struct Formulas {
    pub closed: Vec<Formula>,
    /// Where the first one begins that more text may yet close.
    pub unclosed: Option<usize>,
}

impl Formulas {
    /// `code` says where not to look, in order.
    pub fn find(source: &str, code: &[Range<usize>]) -> Self {
        let mut formulas = Self::default();
        let mut start = 0;
        for code in code.iter().chain([&(source.len()..source.len())]) {
            let mut end = start;
            // No formula has a blank line.
            for line in source.get(start..code.start).unwrap_or_default().split_inclusive('\n') {
                end += line.len();
                if line.ends_with('\n') && line.trim().is_empty() {
                    formulas.find_in(source, start..end);
                    start = end;
                }
            }
            let unclosed = formulas.find_in(source, start..end);
            formulas.unclosed = unclosed;
            start = code.end;
        }
        formulas
    }

    /// Returns where the first opening delimiter is that nothing closes.
    fn find_in(&mut self, source: &str, Range { start: mut at, end }: Range<usize>) -> Option<usize> {
        let mut unclosed = None;
        // Remembered, so that many openers cost one search.
        let mut closers = [("$$", "$$", 0), ("\\[", "\\]", 0), ("\\(", "\\)", 0), ("$", "$", 0)];
        while let Some(offset) = source[at..end].find(['$', '\\']) {
            let start = at + offset;
            let rest = &source[start..end];
            let Some((opener, closer, close)) =
                closers.iter_mut().find(|(opener, ..)| rest.starts_with(opener))
            else {
                at = start + if rest[1..].starts_with(['$', '\\']) { 2 } else { 1 };
                continue;
            };
            at = start + opener.len();
            if *close < at {
                *close = source[at..end].find(*closer).map_or(usize::MAX, |offset| at + offset);
            }
            if *close == usize::MAX {
                if *opener != "$" && end - start < MAX_BYTES {
                    unclosed.get_or_insert(start);
                }
                continue;
            }
            let tex = &source[at..*close];
            let range = start..*close + closer.len();
            if range.len() > MAX_BYTES
                || tex.trim().is_empty()
                || *opener == "$" && !is_inline(source, &range)
            {
                continue;
            }
            at = range.end;
            let is_display = matches!(*opener, "$$" | "\\[");
            self.closed.push(Formula { tex: unquoted(source, start, tex), source: range, is_display });
        }
        unclosed
    }
}

/// Whether two single dollar signs enclose a formula.
fn is_inline(source: &str, range: &Range<usize>) -> bool {
    let before = &source[..range.start];
    let after = &source[range.end..];
    let tex = &source[range.start + 1..range.end - 1];
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    let is_tex = tex.contains(['\\', '^', '_', '=']);
    let is_well_padded = match (tex.starts_with(' '), tex.ends_with(' ')) {
        (false, false) => true,
        (true, true) => is_tex || tex.len() == 3 && tex.contains(char::is_alphabetic),
        _ => false,
    };
    is_well_padded
        && !before.ends_with(is_alphanumeric)
        && !after.starts_with(|next| is_alphanumeric(next) || "{(_".contains(next))
        && !tex.contains('\n')
        && !tex.ends_with('\\')
        && (is_tex || !tex.contains(" | ") || tex.contains(['(', '{']))
}

/// Takes a quotation's marks off the further lines of a formula.
fn unquoted(source: &str, start: usize, tex: &str) -> String {
    if !tex.contains('\n') || !source[line_start(source, start)..].trim_start().starts_with('>') {
        return tex.to_owned();
    }
    tex.lines().map(|line| line.trim_start_matches(['>', ' '])).collect::<Vec<_>>().join("\n")
}
