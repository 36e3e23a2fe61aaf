//! What WGSL lacks: unrolled loops, code that exists in some permutations only, and copies of a function.

use std::collections::HashSet;
use std::fmt::Write;

use super::shader::Constant;

/// Copies `text`, writing out each `for (var i = 0u; i < N; i++) { // unroll` as N blocks, and leaving out
/// each `if FLAG { // static` or `if !FLAG { // static` that does not hold.
///
/// Arrays stay in registers only while their indices are constant, and not every driver unrolls by itself.
pub(super) fn expand(text: &str, constants: &[(&str, Constant)], source: &mut String) {
    expand_lines(&text.lines().collect::<Vec<_>>(), constants, source);
}

fn expand_lines(lines: &[&str], constants: &[(&str, Constant)], source: &mut String) {
    let constant = |wanted: &str| constants.iter().find(|(name, _)| *name == wanted).map(|&(_, value)| value);
    let mut rest = lines;
    while let [line, after @ ..] = rest {
        rest = after;
        let word = |index| line.split_whitespace().nth(index).expect("a marked line is whole");
        let openings: Vec<String> = if line.ends_with("// unroll") {
            let bound = word(7).trim_end_matches(';');
            let count = match constant(bound) {
                Some(Constant::Count(count)) => count,
                _ => bound.trim_end_matches('u').parse().expect("a bound is a number or in the prelude"),
            };
            (0..count).map(|index| format!("{{ const {} = {index}u;", word(2))).collect()
        } else if line.ends_with("// static") {
            let set = constant(word(1).trim_start_matches('!')) == Some(Constant::Flag(true));
            (set != word(1).starts_with('!')).then(|| "{".into()).into_iter().collect()
        } else {
            let _ = writeln!(source, "{line}");
            continue;
        };
        let closing = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
        let length =
            rest.iter().position(|line| *line == closing).expect("a block closes at its own indentation");
        for opening in openings {
            let _ = writeln!(source, "{opening}");
            expand_lines(&rest[..length], constants, source);
            *source += "}\n";
        }
        rest = &rest[length + 1..];
    }
}

/// `source` with `_suffix` after every name that it declares at its top level.
pub(super) fn with_suffix(source: &str, suffix: usize) -> String {
    let ends_name = |character: char| !character.is_alphanumeric() && character != '_';
    let declared: HashSet<&str> = (source.lines())
        .filter_map(|line| ["fn ", "const ", "struct "].iter().find_map(|keyword| line.strip_prefix(keyword)))
        .filter_map(|rest| rest.split(ends_name).next())
        .collect();
    let mut renamed = String::new();
    for piece in source.split_inclusive(ends_name) {
        let name = piece.trim_end_matches(ends_name);
        if declared.contains(name) {
            let _ = write!(renamed, "{name}_{suffix}{}", &piece[name.len()..]);
        } else {
            renamed += piece;
        }
    }
    renamed
}
