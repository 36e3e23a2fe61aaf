//! What the device is told about a batch. shaders/parts/step.wgsl reads it.

use crate::graph::{Batch, Graph, PAGE, Plan, Rows};

/// Up to this many tokens, a batch counts as decoding.
pub(super) const FEW_TOKENS: usize = 8;
/// Up to this many, a prompt gets small tiles.
pub(super) const SHORT_PROMPT: usize = 64;
/// The most keys that a workgroup covers in one dispatch. It bounds the dispatch's work, and keeps loops
/// short: software drivers stop them silently after 65,535 iterations.
pub(super) const MOST_KEYS_A_SPLIT: usize = 2048;
/// Up to this many keys, merging would cost more than splitting saves.
const MOST_KEYS_UNSPLIT: usize = 128;
pub(super) const MOST_SPLITS: usize = 256;
/// The queries of a workgroup of attention_cooperative.wgsl. No kernel takes more, so a workgroup's keys outnumber a
/// window's by no more.
pub(super) const MOST_QUERIES: usize = 32;
const HEADER_WORDS: usize = 7;
/// Before a span's page tables.
const SPAN_WORDS: usize = 4;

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
    /// That fill the device.
    workgroups: usize,
}

impl Splitting {
    pub fn new(partial_rows: usize, is_software: bool) -> Self {
        Self { partial_rows, workgroups: if is_software { 32 } else { 512 } }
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
    /// For each cache group.
    pub divisions: Vec<Division>,
}

impl Sizes {
    pub fn new(graph: &Graph, batch: &Batch, splitting: Splitting) -> Self {
        let tokens = batch.tokens.len();
        let longest = batch.spans.iter().map(|span| span.end()).max().unwrap_or(1);
        let longest_span = batch.spans.iter().map(|span| span.rows.len()).max().unwrap_or(0);
        let divide = |(group, window): (usize, &Option<usize>)| {
            // A workgroup starts at the start of a page.
            let keys =
                window.map_or(longest, |window| longest.min(window + tokens.min(MOST_QUERIES) + PAGE - 2));
            if batch.invariant {
                let passes = (keys.div_ceil(MOST_KEYS_A_SPLIT) + 1).min(longest.div_ceil(MOST_KEYS_A_SPLIT));
                return Division { splits: 1, keys_a_split: MOST_KEYS_A_SPLIT, passes, aligned: true };
            }
            let heads = graph.caches.iter().find(|cache| cache.group == group).map_or(1, |cache| cache.heads);
            let unsplit_workgroups = heads * batch.spans.len().max(tokens / FEW_TOKENS).max(1);
            // A prompt's many queries take long to load and to store.
            let fewest_keys = if longest_span > FEW_TOKENS { MOST_KEYS_UNSPLIT } else { PAGE };
            let useful = if keys > MOST_KEYS_UNSPLIT { keys.div_ceil(fewest_keys) } else { 1 };
            let most = (splitting.workgroups.div_ceil(unsplit_workgroups).min(useful))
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
            longest_span,
            divisions: graph.windows.iter().enumerate().map(divide).collect(),
        }
    }

    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens, self.outputs)
    }
}

/// The most words that [`write`] gives for a batch of this plan.
pub(super) fn most_words(plan: &Plan) -> usize {
    let (graph, capacity) = (&plan.graph, plan.capacity);
    let groups = graph.windows.len();
    let angles: usize =
        graph.rotations.iter().map(|rotation| 1 + 2 * capacity.tokens * rotation.frequencies.len()).sum();
    let span = SPAN_WORDS + groups * (1 + capacity.context.div_ceil(PAGE));
    HEADER_WORDS + 2 * capacity.tokens + capacity.outputs + 4 * groups + angles + capacity.sequences * span
}

pub(super) fn write(graph: &Graph, batch: &Batch, sizes: &Sizes, words: &mut Vec<u32>) {
    let span_words = SPAN_WORDS + graph.windows.len();
    let outputs_at = 2 * sizes.tokens;
    let groups_at = outputs_at + sizes.outputs;
    let rotations_at = groups_at + 4 * graph.windows.len();
    let spans_at = rotations_at + graph.rotations.len();
    let header: [_; HEADER_WORDS] =
        [sizes.tokens, sizes.outputs, outputs_at, groups_at, rotations_at, spans_at, span_words];
    words.clear();
    words.extend(header.map(|word| word as u32));
    for (number, span) in (0..).zip(&batch.spans) {
        words.extend(batch.tokens[span.rows.clone()].iter().flat_map(|&token| [token, number]));
    }
    words.extend(&batch.outputs);
    for division in &sizes.divisions {
        words.extend(
            [division.splits, division.keys_a_split, division.passes, division.aligned.into()]
                .map(|word| word as u32),
        );
    }

    // The rest is tables of any length, and before them the words that point to them.
    words.resize(HEADER_WORDS + spans_at + sizes.spans * span_words, 0);
    let point_here =
        |words: &mut Vec<u32>, at: usize| words[HEADER_WORDS + at] = (words.len() - HEADER_WORDS) as u32;
    for (index, rotation) in graph.rotations.iter().enumerate() {
        point_here(words, rotations_at + index);
        words.extend(batch.angles(rotation).flatten().map(f32::to_bits));
    }
    for (number, span) in batch.spans.iter().enumerate() {
        let at = spans_at + number * span_words;
        words[HEADER_WORDS + at..][..SPAN_WORDS].copy_from_slice(
            &[span.rows.start, span.rows.len(), span.start, span.slot].map(|word| word as u32),
        );
        for (group, pages) in span.pages.iter().enumerate() {
            point_here(words, at + SPAN_WORDS + group);
            words.extend(&pages[..span.end().div_ceil(PAGE)]);
        }
    }
}
