// What both kernels of the gated delta rule share. A head's columns are independent. A workgroup takes 32 of them, and
// `PARTS` invocations share each, so that it fits their registers.
{% include "parts/step.wgsl" %}
{% include "parts/scalars.wgsl" %}

struct Parameters {
    key_heads: u32,
    value_heads: u32,
    value_size: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.decay }}) var<storage, read> decay: array<f32>;
@group(0) @binding({{ slot.strength }}) var<storage, read> strength: array<f32>;
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;
@group(0) @binding({{ slot.state }}) var<storage, read_write> state: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const KEY_SIZE = {{ KEY_SIZE }}u;
const IN_TURN = {{ IN_TURN | lower }};
const PARTS = {{ PARTS }}u;
const OWN_ENTRIES = {{ OWN_ENTRIES }}u;
const WORKGROUP = 32u * PARTS;
const EPSILON = 1e-6;

// Two sums for each part of each column.
var<workgroup> part_sums: array<array<vec4f, 2>, WORKGROUP>;

// Adds up the parts of a column. A barrier must come before the next call.
fn sum_of_parts(sums: array<vec4f, 2>, own: u32) -> array<vec4f, 2> {
    part_sums[own] = sums;
    workgroupBarrier();
    var first = vec4f();
    var second = vec4f();
    {% filter unroll("part", PARTS) %}
        first += part_sums[32u * part + own % 32u][0];
        second += part_sums[32u * part + own % 32u][1];
    {% endfilter %}
    return array(first, second);
}

// Which of a column's entries an invocation holds. Only the last may lie beyond the end.
fn entry_index(entry: u32, own: u32) -> u32 {
    return entry * PARTS + own / 32u;
}

fn has_entry(entry: u32, own: u32) -> bool {
    return (entry + 1u) * PARTS <= KEY_SIZE || entry_index(entry, own) < KEY_SIZE;
}

fn log_fading(row: u32, head: u32) -> f32 {
    return vectors[head] * softplus(decay[row * stride_of(p.value_heads) + head] + vectors[p.value_heads + head]);
}

fn strength_of(row: u32, head: u32) -> f32 {
    return sigmoid(strength[row * stride_of(p.value_heads) + head]);
}

// Where in `input` a value head's query, key and value start.
fn starts(row: u32, head: u32) -> vec3u {
    let key_head = select(head / (p.value_heads / p.key_heads), head % p.key_heads, IN_TURN);
    let keys = p.key_heads * KEY_SIZE;
    let offsets = vec3u(key_head * KEY_SIZE, keys + key_head * KEY_SIZE, 2u * keys + head * p.value_size);
    return row * stride_of(2u * keys + p.value_heads * p.value_size) + offsets;
}

fn output_start(row: u32, head: u32) -> u32 {
    return row * stride_of(p.value_heads * p.value_size) + head * p.value_size;
}

fn state_index(slot: u32, head: u32, index: u32, column: u32) -> u32 {
    return ((slot * p.value_heads + head) * KEY_SIZE + index) * p.value_size + column;
}
