//! How a batch's work is divided.

use crate::backend::layout;
use crate::graph::{Batch, Graph, Mask, PAGE, Plan, Rows};

/// Up to this many tokens, a batch counts as decoding.
pub(super) const FEW_TOKENS: usize = 8;
/// Up to this many, a prompt gets small tiles.
pub(super) const SHORT_PROMPT: usize = 64;
/// The most keys that a workgroup covers in one dispatch. It bounds the dispatch's work, and keeps loops
/// short: software drivers stop them silently after 65,535 iterations.
pub(super) const MOST_KEYS_A_SPLIT: usize = 2048;
/// Up to this many keys, merging would cost more than splitting saves.
pub(crate) const MOST_KEYS_UNSPLIT: usize = 128;
pub(super) const MOST_SPLITS: usize = 256;
/// The queries of a workgroup of attention_cooperative.wgsl. No kernel takes more, so a workgroup's keys outnumber a
/// window's by no more.
pub(super) const MOST_QUERIES: usize = 32;
const DIVISION_WORDS: usize = 4;

/// How attention over one cache group is divided: among workgroups, and then among dispatches.
#[derive(Debug, Clone, Copy)]
pub(super) struct Division {
    pub splits: usize,
    pub keys_a_split: usize,
    pub passes: usize,
    /// Whether passes start at fixed positions, and not where a window does.
    pub aligned: bool,
}

/// How far attention may be split.
#[derive(Debug, Clone, Copy)]
pub(super) struct Splitting {
    /// Bounds the tokens times the splits.
    partial_rows: usize,
    pub is_software: bool,
}

impl Splitting {
    pub fn new(partial_rows: usize, is_software: bool) -> Self {
        Self { partial_rows, is_software }
    }

    /// So many fill the device.
    fn workgroups(self) -> usize {
        if self.is_software { 32 } else { 512 }
    }
}

/// What dispatches need to know of a batch to launch.
#[derive(Debug, Clone, Default)]
pub(super) struct Sizes {
    pub tokens: usize,
    pub outputs: usize,
    /// See [`Batch::invariant`]. One variant of each kernel then serves every batch.
    pub invariant: bool,
    pub spans: usize,
    /// The most tokens of one sequence.
    pub longest_span: usize,
    /// The most positions of one, with those of earlier batches.
    pub longest_sequence: usize,
    /// For each of [`Graph::group_windows`].
    pub divisions: Vec<Division>,
}

impl Sizes {
    pub fn new(graph: &Graph, batch: &Batch, splitting: Splitting) -> Self {
        let tokens = batch.tokens.len();
        let longest = batch.spans.iter().map(|span| span.end()).max().unwrap_or(1);
        let longest_span = batch.spans.iter().map(|span| span.rows.len()).max().unwrap_or(0);
        let sides = if batch.spans.iter().any(|span| span.mask != Mask::Causal) { 2 } else { 1 };
        let divide = |(group, window): (usize, Option<usize>)| {
            // A workgroup starts at the start of a page.
            let keys = window.map_or(longest, |window| {
                longest.min(sides * window.min(longest) + tokens.min(MOST_QUERIES) + PAGE - 2)
            });
            if batch.invariant {
                let passes = (keys.div_ceil(MOST_KEYS_A_SPLIT) + 1).min(longest.div_ceil(MOST_KEYS_A_SPLIT));
                return Division { splits: 1, keys_a_split: MOST_KEYS_A_SPLIT, passes, aligned: true };
            }
            let heads = graph.caches.iter().find(|cache| cache.group == group).map_or(1, |cache| cache.heads);
            let unsplit_workgroups = heads * batch.spans.len().max(tokens / FEW_TOKENS).max(1);
            // A prompt's many queries take long to load and to store.
            let fewest_keys = if longest_span > FEW_TOKENS { MOST_KEYS_UNSPLIT } else { PAGE };
            let useful = if keys > MOST_KEYS_UNSPLIT { keys.div_ceil(fewest_keys) } else { 1 };
            let most = (splitting.workgroups().div_ceil(unsplit_workgroups).min(useful))
                .min(splitting.partial_rows / tokens.max(1))
                .clamp(1, MOST_SPLITS);
            let keys_a_split = keys.div_ceil(most).next_multiple_of(PAGE).min(MOST_KEYS_A_SPLIT);
            let splits = keys.div_ceil(keys_a_split).min(most);
            Division { splits, keys_a_split, passes: keys.div_ceil(splits * keys_a_split), aligned: false }
        };
        Self {
            tokens,
            outputs: batch.outputs.len(),
            invariant: batch.invariant,
            spans: batch.spans.len(),
            longest_sequence: longest,
            longest_span,
            divisions: graph.group_windows().enumerate().map(divide).collect(),
        }
    }

    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens, self.outputs)
    }
}

/// The most words that [`write`] gives for a batch of this plan.
pub(super) fn most_words(plan: &Plan) -> usize {
    layout::most_words(plan, DIVISION_WORDS * plan.graph.group_windows().count())
}

pub(super) fn write(graph: &Graph, batch: &Batch, sizes: &Sizes, words: &mut Vec<u32>) {
    let words_of = |division: &Division| -> [_; DIVISION_WORDS] {
        [division.splits, division.keys_a_split, division.passes, division.aligned.into()]
    };
    let divisions: Vec<u32> = sizes.divisions.iter().flat_map(words_of).map(|word| word as u32).collect();
    layout::write(graph, batch, &divisions, words);
}
