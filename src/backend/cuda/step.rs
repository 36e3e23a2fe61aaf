//! How a batch's work is divided.

use crate::backend::layout::{self, Counts, Layout};
use crate::graph::{Batch, Graph, Plan, Rows, Span};

/// A batch with no more tokens of any sequence counts as decoding.
pub(super) const FEW_TOKENS: usize = 8;
/// Of a block of attention_tiled.cu.
const TOKENS_A_RUN: usize = 64;
/// Bounds the tokens times the splits of their keys, where there are several.
pub(super) const PARTIAL_ROWS: usize = 256;
const FEWEST_KEYS_A_SPLIT: usize = 64;
const MOST_SPLITS: usize = 64;

/// All that decides a batch's launches, so batches of equal sizes can share one recording.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Sizes {
    pub tokens: usize,
    pub outputs: usize,
    pub spans: usize,
    pub runs: usize,
    pub is_decoding: bool,
    /// See [`Batch::invariant`].
    pub invariant: bool,
    /// For each of [`Graph::group_windows`]. Powers of two, so that they seldom change.
    pub splits: Vec<usize>,
}

/// The first token and the count of each block of attention_tiled.cu.
fn runs(span: &Span) -> impl Iterator<Item = [usize; 2]> {
    span.rows.clone().step_by(TOKENS_A_RUN).map(|first| [first, TOKENS_A_RUN.min(span.rows.end - first)])
}

impl Sizes {
    pub fn new(graph: &Graph, batch: &Batch) -> Self {
        let tokens = batch.tokens.len();
        let longest = batch.spans.iter().map(Span::end).max().unwrap_or(1);
        let is_decoding = batch.spans.iter().all(|span| span.rows.len() <= FEW_TOKENS);
        let most = if is_decoding && !batch.invariant {
            (PARTIAL_ROWS / tokens.max(1)).clamp(1, MOST_SPLITS)
        } else {
            1
        };
        let splits = |window: Option<usize>| {
            window.unwrap_or(longest).min(longest).div_ceil(FEWEST_KEYS_A_SPLIT).next_power_of_two().min(most)
        };
        Self {
            tokens,
            outputs: batch.outputs.len(),
            spans: batch.spans.len(),
            runs: batch.spans.iter().flat_map(runs).count(),
            is_decoding,
            invariant: batch.invariant,
            splits: graph.group_windows().map(splits).collect(),
        }
    }

    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens, self.outputs)
    }

    pub fn layout(&self, graph: &Graph) -> Layout {
        let Self { tokens, outputs, spans, runs, .. } = *self;
        Layout::new(graph, Counts { tokens, outputs, spans, launch_words: 2 * runs })
    }
}

/// The most words that [`write`] gives for a batch of this plan.
pub(super) fn most_words(plan: &Plan) -> usize {
    layout::most_words(plan, 2 * plan.capacity.tokens)
}

pub(super) fn write(graph: &Graph, batch: &Batch, words: &mut Vec<u32>) {
    let runs: Vec<u32> = batch.spans.iter().flat_map(runs).flatten().map(|word| word as u32).collect();
    layout::write(graph, batch, &runs, words);
}
