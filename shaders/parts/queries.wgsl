// What both attention kernels share. A workgroup takes `QUERIES` queries of one sequence that share a KV head, and one
// split of their keys, a page at a time. It goes on from the pass before, where a context needs several.
{% include "parts/step.wgsl" %}
{% include "parts/heads.wgsl" %}
{% include "parts/cache.wgsl" %}
{% include "parts/partials.wgsl" %}

struct Parameters {
    query: Heads,
    group: u32,
    first_query_head: u32,
    heads: u32,
    width: u32,
    cache_heads: u32,
    window: u32,
    scale: f32,
    soft_cap: f32,
    repeat: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;

const HEADS_A_KEY = {{ HEADS_A_KEY }}u;

struct Share {
    span: Span,
    // A span's queries are numbered by token, then head.
    first_query: u32,
    cache_head: u32,
    split: u32,
    table: u32,
    // The positions that any of its queries sees.
    first_key: u32,
    end: u32,
    // Whether its results are the output, and not partials.
    is_complete: bool,
}

struct Query {
    // Slots beyond the span's last query repeat it.
    is_present: bool,
    row: u32,
    // Of this shard's query heads.
    head: u32,
    // The first position that it sees, and how many.
    seen: vec2u,
    partial: u32,
}

fn operand_value(operand: u32, index: u32) -> f32 {
    return input[index];
}

// The first position that a span's token sees, and the one after the last.
fn attended(span: Span, token: u32) -> vec2u {
    let after = span.start + token + 1u;
    let ahead = select(0u, p.window - 1u, p.window <= span.widest_window_ahead);
    return vec2u(after - min(after, p.window), min(after + ahead, span.start + span.rows));
}

fn locate(workgroup: vec3u) -> Share {
    let span = span_number(workgroup.y);
    let divided = division(p.group);
    let first_query = workgroup.x * QUERIES;
    let split = workgroup.z / p.cache_heads;
    let first_key = attended(span, first_query / HEADS_A_KEY).x;
    let origin = first_key - first_key % select(PAGE, divided.keys_a_split, divided.aligned);
    let start = origin + (p.repeat * divided.splits + split) * divided.keys_a_split;
    let end = min(start + divided.keys_a_split, attended(span, (first_query + QUERIES - 1u) / HEADS_A_KEY).y);
    let is_complete = divided.splits == 1u && p.repeat + 1u == divided.passes;
    let cache_head = workgroup.z % p.cache_heads;
    return Share(span, first_query, cache_head, split, page_table(span, p.group), max(start, first_key), end, is_complete);
}

fn is_idle(share: Share) -> bool {
    return share.first_query >= share.span.rows * HEADS_A_KEY;
}

fn query_in(share: Share, slot: u32) -> Query {
    let number = min(share.first_query + slot, share.span.rows * HEADS_A_KEY - 1u);
    let row = share.span.first_row + number / HEADS_A_KEY;
    let head = share.cache_head * HEADS_A_KEY + number % HEADS_A_KEY;
    let ends = attended(share.span, number / HEADS_A_KEY);
    let seen = vec2u(ends.x, ends.y - ends.x);
    return Query(number == share.first_query + slot, row, head, seen, partial_index(share.split, row, head));
}

fn query_value(query: Query, column: u32) -> f32 {
    return head_value(p.query, query.row, p.first_query_head + query.head, column);
}

// The first position of the first page, or the end if there is none.
fn first_page(share: Share) -> u32 {
    return select(share.end, share.first_key - share.first_key % PAGE, share.first_key < share.end);
}

// Outside the keys that any query sees, the nearest is read again: a page may hold anything there.
fn slot_of(share: Share, page: u32, position: u32) -> u32 {
    return cache_slot(page, share.cache_head, min(max(position, share.first_key), share.end - 1u));
}

// A position before the first wraps around to a distance beyond any count.
fn sees(query: Query, position: u32) -> bool {
    return position - query.seen.x < query.seen.y;
}

// The largest score and the sum of weights so far.
fn earlier_softmax(share: Share, query: Query) -> vec2f {
    if p.repeat > 0u {
        return vec2f(partials[query.partial], partials[query.partial + 1u]);
    }
    {% if SINKS %}
    // A sink is a first key, with weight but no value.
    if share.split == 0u {
        return vec2f(vectors[p.first_query_head + query.head], 1.0);
    }
    {% endif %}
    return vec2f(LOWEST, 0.0);
}

fn earlier_sum(query: Query, column: u32) -> f32 {
    if p.repeat > 0u && column < VALUE_SIZE {
        return partials[query.partial + 2u + column];
    }
    return 0.0;
}

fn store_column(share: Share, query: Query, column: u32, sum: f32, softmax: vec2f) {
    if !query.is_present || column >= VALUE_SIZE {
        return;
    }
    if share.is_complete {
        output[output_index(query.row, query.head) + column] = sum / softmax.y;
        return;
    }
    partials[query.partial + 2u + column] = sum;
    if column == 0u {
        partials[query.partial] = softmax.x;
        partials[query.partial + 1u] = softmax.y;
    }
}
