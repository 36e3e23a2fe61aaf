// Mamba-2's scan. A head's columns are independent. A workgroup takes 32 of them through a whole span, and `PARTS`
// invocations share each, so that its state stays in their registers. Tokens go in chunks, which share their barriers.
{% include "parts/step.wgsl" %}
{% include "parts/scalars.wgsl" %}

struct Parameters {
    heads: u32,
    head_size: u32,
    groups: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.times }}) var<storage, read> times: array<f32>;
// The rates, the time's bias, then the skips.
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;
@group(0) @binding({{ slot.state }}) var<storage, read_write> state: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const STATE_SIZE = {{ STATE_SIZE }}u;
const PARTS = {{ PARTS }}u;
const OWN_ENTRIES = {{ OWN_ENTRIES }}u;
const ENTRIES = PARTS * OWN_ENTRIES;
const WORKGROUP = 32u * PARTS;
const CHUNK = 4u;

// `B` and `C`, by token and entry. Those beyond the state's size are zero.
var<workgroup> factors: array<vec2f, CHUNK * ENTRIES>;
// By token and invocation.
var<workgroup> sums: array<f32, CHUNK * WORKGROUP>;

fn row_start(row: u32) -> u32 {
    return row * stride_of(p.heads * p.head_size + 2u * p.groups * STATE_SIZE);
}

fn state_index(slot: u32, head: u32, index: u32, column: u32) -> u32 {
    return ((slot * p.heads + head) * STATE_SIZE + index) * p.head_size + column;
}

fn stage_factors(first_row: u32, tokens: u32, head: u32, own: u32) {
    for (var at = own; at < tokens * ENTRIES; at += WORKGROUP) {
        let index = min(at % ENTRIES, STATE_SIZE - 1u);
        let b = row_start(first_row + at / ENTRIES) + p.heads * p.head_size + head / (p.heads / p.groups) * STATE_SIZE + index;
        factors[at] = select(vec2f(), vec2f(input[b], input[b + p.groups * STATE_SIZE]), at % ENTRIES < STATE_SIZE);
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let span = span_number(workgroup.y);
    let head = workgroup.z;
    let is_active = 32u * workgroup.x + own % 32u < p.head_size;
    let column = min(32u * workgroup.x + own % 32u, p.head_size - 1u);
    let first_entry = own / 32u * OWN_ENTRIES;

    var entries: array<f32, OWN_ENTRIES>;
    if span.start > 0u {
        {% filter unroll("entry", OWN_ENTRIES) %}
            entries[entry] = state[state_index(span.source, head, min(first_entry + entry, STATE_SIZE - 1u), column)];
        {% endfilter %}
    }
    storageBarrier();
    for (var done = 0u; done < span.rows; done += CHUNK) {
        let first_row = span.first_row + done;
        let tokens = min(CHUNK, span.rows - done);
        stage_factors(first_row, tokens, head, own);
        workgroupBarrier();
        for (var token = 0u; token < tokens; token++) {
            let x = input[row_start(first_row + token) + head * p.head_size + column];
            let time = softplus(times[(first_row + token) * stride_of(p.heads) + head] + vectors[p.heads + head]);
            let fading = exp(vectors[head] * time);
            var sum = select(0.0, vectors[2u * p.heads + head] * x, own < 32u);
            {% filter unroll("entry", OWN_ENTRIES) %}
                let pair = factors[token * ENTRIES + first_entry + entry];
                entries[entry] = fma(pair.x, x * time, entries[entry] * fading);
                sum = fma(pair.y, entries[entry], sum);
            {% endfilter %}
            sums[token * WORKGROUP + own] = sum;
        }
        workgroupBarrier();
        for (var token = own / 32u; token < tokens && is_active; token += PARTS) {
            var sum = 0.0;
            {% filter unroll("part", PARTS) %}
                sum += sums[token * WORKGROUP + 32u * part + own % 32u];
            {% endfilter %}
            output[(first_row + token) * stride_of(p.heads * p.head_size) + head * p.head_size + column] = sum;
        }
    }
    {% filter unroll("entry", OWN_ENTRIES) %}
        if is_active && first_entry + entry < STATE_SIZE {
            state[state_index(span.slot, head, first_entry + entry, column)] = entries[entry];
        }
    {% endfilter %}
}
