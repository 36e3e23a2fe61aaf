//! Drafts by prompt lookup: what followed the same tokens earlier is likely to follow them again.

/// Shorter matches are mostly chance.
const SHORTEST_MATCH: usize = 3;
/// Enough to choose among matches, and to earn the longest draft.
const LONGEST_MATCH: usize = 32;

/// At most `limit` tokens. A wrong draft costs time, so it is no longer than the match behind it.
pub(super) fn draft(tokens: &[u32], limit: usize) -> Vec<u32> {
    let matching = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        pairs.take(LONGEST_MATCH).take_while(|(earlier, latest)| earlier == latest).count()
    };
    match (1..tokens.len()).map(|end| (matching(end), end)).max() {
        Some((length @ SHORTEST_MATCH.., end)) => {
            tokens[end..].iter().cycle().take(limit.min(length)).copied().collect()
        }
        _ => vec![],
    }
}

#[cfg(test)]
mod tests {
    use super::draft;

    #[test]
    fn the_longest_and_then_the_latest_match_is_continued() {
        assert_eq!(draft(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 3, 4, 0, 1, 2, 3, 4], 9), [5, 6, 7, 8]);
        assert_eq!(draft(&[1, 2, 3, 4, 1, 2, 3, 5, 1, 2, 3], 2), [5, 1]);
        assert_eq!(draft(&[1, 2, 1, 2, 1, 2], 9), [1, 2, 1, 2]);
        assert!(draft(&[1, 2, 3, 1, 2], 9).is_empty());
    }
}
