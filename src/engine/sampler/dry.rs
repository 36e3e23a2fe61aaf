//! DRY ("don't repeat yourself") penalizes the tokens that would extend a repetition.

use std::collections::HashMap;

use super::Sampling;

/// Follows a sequence, to know how far back its last breaker is.
#[derive(Clone, Default)]
pub(super) struct Dry {
    seen: usize,
    since_breaker: usize,
    /// The last bytes, in which a breaker may have begun.
    tail: Vec<u8>,
}

impl Dry {
    /// What to take from each token's logit. `spell` gives a token's bytes.
    pub fn penalties(
        &mut self,
        options: &Sampling,
        history: &[u32],
        spell: impl Fn(u32) -> Vec<u8>,
    ) -> HashMap<u32, f32> {
        if options.dry_multiplier == 0.0 {
            return HashMap::new();
        }
        let breakers = &options.dry_sequence_breakers;
        let longest = breakers.iter().map(String::len).max().unwrap_or(0);
        for &token in &history[self.seen..] {
            self.tail.drain(..self.tail.len().saturating_sub(longest));
            let before = self.tail.len();
            self.tail.extend(spell(token));
            self.since_breaker =
                if ends_after(breakers, &self.tail, before) { 0 } else { self.since_breaker + 1 };
        }
        self.seen = history.len();

        let backwards: Vec<u32> = history.iter().rev().take(options.dry_penalty_last_n).copied().collect();
        let mut lengths = HashMap::new();
        for (back, length) in matches(&backwards).into_iter().enumerate().skip(1) {
            let length = length.min(self.since_breaker);
            if length >= options.dry_allowed_length {
                let longest = lengths.entry(backwards[back - 1]).or_default();
                *longest = length.max(*longest);
            }
        }
        lengths.retain(|&token, _| !ends_after(breakers, &spell(token), 0));
        let penalty = |length: usize| {
            let excess = (length - options.dry_allowed_length) as f32;
            (options.dry_multiplier * options.dry_base.powf(excess)).min(1e30)
        };
        lengths.into_iter().map(|(token, length)| (token, penalty(length))).collect()
    }
}

/// Whether a breaker ends in `bytes`, after the first `start` of them.
fn ends_after(breakers: &[String], bytes: &[u8], start: usize) -> bool {
    let ends_at = |end| breakers.iter().any(|it| !it.is_empty() && bytes[..end].ends_with(it.as_bytes()));
    (start + 1..=bytes.len()).any(ends_at)
}

/// For each offset, how many tokens from there equal those from the start (the Z algorithm).
fn matches(tokens: &[u32]) -> Vec<usize> {
    let mut lengths = vec![0; tokens.len()];
    let mut farthest = 0..0;
    for offset in 1..tokens.len() {
        let known = match farthest.contains(&offset) {
            true => lengths[offset - farthest.start].min(farthest.end - offset),
            false => 0,
        };
        let pairs = tokens[known..].iter().zip(&tokens[offset + known..]);
        lengths[offset] = known + pairs.take_while(|(a, b)| a == b).count();
        if offset + lengths[offset] > farthest.end {
            farthest = offset..offset + lengths[offset];
        }
    }
    lengths
}
