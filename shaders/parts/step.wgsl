// The batch, as src/backend/layout.rs lays it out. Fields that end in `_at` index `data`.

struct Step {
    // Rows of a value: tokens, then outputs.
    rows: vec2u,
    spans: u32,
    outputs_at: u32,
    spans_at: u32,
    divisions_at: u32,
    page_tables_at: u32,
    rotations_at: u32,
    data: array<u32>,
}

// One sequence's part of the batch.
struct Span {
    first_row: u32,
    rows: u32,
    start: u32,
    slot: u32,
    // Layers with a window up to this size attend both ways.
    widest_window_ahead: u32,
    // The slot that holds its state from before the batch.
    source: u32,
    number: u32,
}

// How attention over one cache group is divided.
struct Division {
    splits: u32,
    keys_a_split: u32,
    passes: u32,
    aligned: bool,
}

@group(0) @binding({{ slot.batch }}) var<storage, read> batch: Step;

const PAGE = 32u;

// The first three words of a row are its token id, its position and its token type.
fn row_word(row: u32, word: u32) -> u32 {
    return batch.data[5u * row + word];
}

fn is_given(row: u32) -> bool {
    return row_word(row, 4u) != 0u;
}

fn output_row(output: u32) -> u32 {
    return batch.data[batch.outputs_at + 2u * output];
}

fn pooled_rows(output: u32) -> u32 {
    return batch.data[batch.outputs_at + 2u * output + 1u];
}

fn span_number(number: u32) -> Span {
    let at = batch.spans_at + 6u * number;
    return Span(
        batch.data[at], batch.data[at + 1u], batch.data[at + 2u], batch.data[at + 3u],
        batch.data[at + 4u], batch.data[at + 5u], number,
    );
}

fn span_of_row(row: u32) -> Span {
    return span_number(row_word(row, 3u));
}

// Where a span's page table for a cache group starts.
fn page_table(span: Span, group: u32) -> u32 {
    return batch.data[batch.page_tables_at + group * batch.spans + span.number];
}

fn page_of(table: u32, position: u32) -> u32 {
    return batch.data[table + position / PAGE];
}

fn division(group: u32) -> Division {
    let at = batch.divisions_at + 4u * group;
    return Division(batch.data[at], batch.data[at + 1u], batch.data[at + 2u], batch.data[at + 3u] != 0u);
}

// The cosine and sine at `index` of a rotation's table.
fn angle(rotation: u32, index: u32) -> vec2f {
    let at = batch.data[batch.rotations_at + rotation] + 2u * index;
    return bitcast<vec2f>(vec2u(batch.data[at], batch.data[at + 1u]));
}

// Rows of a value are padded so that each starts on a vec4.
fn stride_of(width: u32) -> u32 {
    return (width + 3u) & ~3u;
}
