//! A batch as a GPU gets it: a header, and then tables of 32-bit words. shaders/parts/step.wgsl and
//! shaders/cuda/step.cuh read it.

use crate::graph::{Batch, Capacity, Graph, Input, Mask, PAGE, Plan};

/// The counts of tokens, outputs and spans, and then where five tables start. All places count from its end.
pub(super) const HEADER_WORDS: usize = 8;
/// The three [`Input`]s, the number of the row's span, and whether its embedding is given.
const ROW_WORDS: usize = 5;
/// The row, and how many rows are pooled.
const OUTPUT_WORDS: usize = 2;
/// The first row, the count of rows, the first position, the slot, [`widest_window_ahead`], and the slot that its
/// state is read from.
const SPAN_WORDS: usize = 6;

/// Where among a row's words an input is.
pub(super) fn input_word(input: Input) -> usize {
    match input {
        Input::Token => 0,
        Input::Position => 1,
        Input::TokenType => 2,
    }
}

/// The word that holds a row's token id, counted from the header's start.
pub(super) fn token_word(row: usize) -> usize {
    HEADER_WORDS + ROW_WORDS * row + input_word(Input::Token)
}

/// All that decides where the tables are.
#[derive(Debug, Clone, Copy)]
pub(super) struct Counts {
    pub tokens: usize,
    pub outputs: usize,
    pub spans: usize,
    /// Of the table in which a back end says how it divides the work.
    pub launch_words: usize,
}

/// Where each table starts. That of the rows is first.
pub(super) struct Layout {
    pub outputs: usize,
    pub spans: usize,
    pub launches: usize,
    /// By group, then span: where its page table is.
    pub page_tables: usize,
    /// For each rotation, where its angles are.
    rotations: usize,
    /// For each rotation: by row, then pair, a cosine and a sine.
    pub angles: Vec<usize>,
    /// The page tables themselves come last, because they grow from step to step.
    pages: usize,
}

impl Layout {
    pub fn new(graph: &Graph, counts: Counts) -> Self {
        let mut end = ROW_WORDS * counts.tokens;
        let mut table = |words: usize| {
            end += words;
            end - words
        };
        Self {
            outputs: table(OUTPUT_WORDS * counts.outputs),
            spans: table(SPAN_WORDS * counts.spans),
            launches: table(counts.launch_words),
            page_tables: table(graph.group_windows().count() * counts.spans),
            rotations: table(graph.rotations.len()),
            angles: (graph.rotations.iter())
                .map(|rotation| table(2 * counts.tokens * rotation.frequencies.len()))
                .collect(),
            pages: table(0),
        }
    }
}

/// The most words that [`write`] gives for a batch of this plan.
pub(super) fn most_words(Plan { graph, capacity, .. }: &Plan, launch_words: usize) -> usize {
    let counts = Counts {
        tokens: capacity.tokens,
        outputs: capacity.outputs,
        spans: capacity.sequences,
        launch_words,
    };
    let cached = capacity.sequences * graph.windows.len() * capacity.context.div_ceil(PAGE);
    HEADER_WORDS
        + Layout::new(graph, counts).pages
        + cached
        + graph.cacheless_windows.len() * capacity.batch_pages()
}

/// Replaces `words`. `launches` is the back end's own table.
pub(super) fn write(graph: &Graph, batch: &Batch, launches: &[u32], words: &mut Vec<u32>) {
    let counts = Counts {
        tokens: batch.tokens.len(),
        outputs: batch.outputs.len(),
        spans: batch.spans.len(),
        launch_words: launches.len(),
    };
    let layout = Layout::new(graph, counts);
    let header: [_; HEADER_WORDS] = [
        counts.tokens,
        counts.outputs,
        counts.spans,
        layout.outputs,
        layout.spans,
        layout.launches,
        layout.page_tables,
        layout.rotations,
    ];
    words.clear();
    words.extend(header.map(|word| word as u32));
    write_rows(batch, words);
    for (output, &row) in batch.outputs.iter().enumerate() {
        words.extend([row, batch.pooled_rows(output).len() as u32]);
    }
    for span in &batch.spans {
        let own: [_; SPAN_WORDS] = [
            span.rows.start,
            span.rows.len(),
            span.start,
            span.slot,
            widest_window_ahead(span.mask),
            span.source_slot(),
        ];
        words.extend(own.map(|word| word as u32));
    }
    words.extend(launches);
    let mut page_table = layout.pages;
    for span in graph.group_windows().flat_map(|_| &batch.spans) {
        words.push(page_table as u32);
        page_table += span.end().div_ceil(PAGE);
    }
    words.extend(layout.angles.iter().map(|&start| start as u32));
    for rotation in &graph.rotations {
        words.extend(batch.angles(rotation).flatten().map(f32::to_bits));
    }
    write_pages(graph, batch, words);
}

/// Layers with a window up to this size attend both ways. One without a window counts as the longest context or more.
fn widest_window_ahead(mask: Mask) -> usize {
    match mask {
        Mask::Causal => 0,
        Mask::BidirectionalInWindows => Capacity::MOST_CONTEXT - 1,
        Mask::Bidirectional => i32::MAX as usize,
    }
}

fn write_rows(batch: &Batch, words: &mut Vec<u32>) {
    for (number, span) in (0..).zip(&batch.spans) {
        for row in span.rows.clone() {
            let own: [_; ROW_WORDS] =
                [batch.tokens[row], span.position(row) as u32, batch.token_type(row), number, 0];
            words.extend(own);
        }
    }
    for row in batch.embeddings.iter().flat_map(|given| given.rows.clone()) {
        words[token_word(row) + ROW_WORDS - 1] = 1;
    }
}

fn write_pages(graph: &Graph, batch: &Batch, words: &mut Vec<u32>) {
    for group in 0..graph.windows.len() {
        for span in &batch.spans {
            words.extend(&span.pages[group][..span.end().div_ceil(PAGE)]);
        }
    }
    // Without a cache, spans take the pages of a scratch buffer in order.
    for _ in &graph.cacheless_windows {
        words.extend(0..batch.spans.iter().map(|span| span.end().div_ceil(PAGE) as u32).sum::<u32>());
    }
}
