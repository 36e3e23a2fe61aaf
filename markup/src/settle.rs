//! Which blocks no further text can change, so that a stream need not parse them again.

use crate::{Block, Settled, line_start};

pub fn settled(source: &str, blocks: &[Block], open_formula: Option<usize>, is_in_fence: bool) -> Settled {
    let last_end = blocks.last().filter(|_| !is_in_fence).and_then(|last| end_of_fence(source, last));
    let (blocks, end) = last_end.map(|end| (blocks.len(), end)).unwrap_or_else(|| {
        let starts = blocks
            .windows(2)
            .enumerate()
            .rev()
            .map(|(index, pair)| (index + 1, pair, line_start(source, pair[1].source.start)));
        starts
            .filter(|(.., start)| open_formula.is_none_or(|formula| *start <= formula))
            .find(|(_, pair, start)| stays_apart(source, &pair[0], &pair[1], *start))
            .map_or((0, 0), |(count, _, start)| (count, start))
    });
    Settled { blocks, length: source[..end].encode_utf16().count() }
}

/// Where the line ends that closes `block`, if that is fenced code.
fn end_of_fence(source: &str, block: &Block) -> Option<usize> {
    let (text, after) = source.split_at_checked(block.source.end)?;
    let is_fenced = block.node.tag() == "figure"
        && text.get(line_start(source, block.source.start)..)?.starts_with(['`', '~'])
        && text.trim_end_matches(' ').ends_with(['`', '~']);
    after.find('\n').filter(|_| is_fenced).map(|newline| text.len() + newline + 1)
}

/// Whether `next`, whose line begins at `start`, can no longer turn out to be a part of `block`.
fn stays_apart(source: &str, block: &Block, next: &Block, start: usize) -> bool {
    let follows_blank_line =
        source[line_start(source, start.saturating_sub(1))..start].trim_ascii().is_empty();
    // It takes its second line to make a table.
    let lines = if next.node.tag() == "table" { 2 } else { 1 };
    follows_blank_line
        || block.node.tag() == "figure"
        || source[start..].matches('\n').nth(lines - 1).is_some()
}
