//! What the device is told about a batch: tables of 32-bit words, one after the other.

use crate::graph::{Batch, Graph, PAGE, Plan, Rows, Span};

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
    /// For each cache group. Powers of two, so that they seldom change.
    pub splits: Vec<usize>,
}

/// The word at which each table starts.
pub(super) struct Tables {
    pub positions: usize,
    pub outputs: usize,
    pub spans: usize,
    pub runs: usize,
    /// For each cache group, where each token's page table is.
    pub page_tables: Vec<usize>,
    /// For each rotation.
    pub angles: Vec<usize>,
    /// The page tables themselves come last, because they grow.
    pages: usize,
}

fn runs(span: &Span) -> impl Iterator<Item = [usize; 2]> {
    span.rows.clone().step_by(TOKENS_A_RUN).map(|first| [first, TOKENS_A_RUN.min(span.rows.end - first)])
}

impl Sizes {
    pub fn new(graph: &Graph, batch: &Batch) -> Self {
        let (tokens, longest) = (batch.tokens.len(), batch.spans.iter().map(Span::end).max().unwrap_or(1));
        let is_decoding = batch.spans.iter().all(|span| span.rows.len() <= FEW_TOKENS);
        let most = if is_decoding && !batch.invariant {
            (PARTIAL_ROWS / tokens.max(1)).clamp(1, MOST_SPLITS)
        } else {
            1
        };
        let splits = |window: &Option<usize>| {
            window.unwrap_or(longest).min(longest).div_ceil(FEWEST_KEYS_A_SPLIT).next_power_of_two().min(most)
        };
        Self {
            tokens,
            outputs: batch.outputs.len(),
            spans: batch.spans.len(),
            runs: batch.spans.iter().flat_map(runs).count(),
            is_decoding,
            invariant: batch.invariant,
            splits: graph.windows.iter().map(splits).collect(),
        }
    }

    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens, self.outputs)
    }

    pub fn tables(&self, graph: &Graph) -> Tables {
        Tables::new(graph, self.tokens, self.outputs, self.spans, self.runs)
    }
}

impl Tables {
    fn new(graph: &Graph, tokens: usize, outputs: usize, spans: usize, runs: usize) -> Self {
        let mut end = 0;
        let mut table = |words: usize| {
            end += words;
            end - words
        };
        Self {
            positions: table(tokens),
            outputs: table(outputs),
            spans: table(4 * spans),
            runs: table(2 * runs),
            page_tables: graph.windows.iter().map(|_| table(tokens)).collect(),
            angles: graph
                .rotations
                .iter()
                .map(|rotation| table(2 * tokens * rotation.frequencies.len()))
                .collect(),
            pages: table(0),
        }
    }
}

/// The most words that [`write`] gives for a batch of this plan.
pub(super) fn most_words(Plan { graph, capacity, .. }: &Plan) -> usize {
    let fixed =
        Tables::new(graph, capacity.tokens, capacity.outputs, capacity.sequences, capacity.tokens).pages;
    fixed + capacity.sequences * graph.windows.len() * capacity.context.div_ceil(PAGE)
}

/// In the order of [`Tables`].
pub(super) fn write(graph: &Graph, batch: &Batch, tables: &Tables, words: &mut Vec<u32>) {
    words.clear();
    words.extend(batch.positions().map(|(_, position)| position as u32));
    words.extend(&batch.outputs);
    let spans = batch.spans.iter().flat_map(|span| [span.rows.start, span.rows.len(), span.start, span.slot]);
    words.extend(spans.chain(batch.spans.iter().flat_map(runs).flatten()).map(|word| word as u32));
    let groups = (0..graph.windows.len()).flat_map(|group| batch.spans.iter().map(move |span| (group, span)));
    let mut pages = tables.pages;
    for (_, span) in groups.clone() {
        words.extend(span.rows.clone().map(|_| pages as u32));
        pages += span.end().div_ceil(PAGE);
    }
    for rotation in &graph.rotations {
        words.extend(batch.angles(rotation).flatten().map(f32::to_bits));
    }
    for (group, span) in groups {
        words.extend(&span.pages[group][..span.end().div_ceil(PAGE)]);
    }
}
