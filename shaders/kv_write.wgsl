// A workgroup stores one head of one token's key or value in this shard of the cache, a word an invocation.
// Where keys and values differ in size, each have a dispatch of their own, in which both sizes are theirs.
{% include "parts/step.wgsl" %}
{% include "parts/heads.wgsl" %}
{% include "parts/cache.wgsl" %}
{% include "parts/peaks.wgsl" %}

struct Parameters {
    key: Heads,
    value: Heads,
    group: u32,
    first_head: u32,
    cache_heads: u32,
    // 1 to start with the values.
    first_side: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.key_input }}) var<storage, read> key_input: array<f32>;
@group(0) @binding({{ slot.value_input }}) var<storage, read> value_input: array<f32>;
@group(0) @binding({{ slot.keys }}) var<storage, read_write> keys: array<u32>;
@group(0) @binding({{ slot.values }}) var<storage, read_write> values: array<u32>;

const WORKGROUP = clamp(32u * GROUPS, 64u, 256u);

var<workgroup> staged: array<f32, 32u * GROUPS>;
var<workgroup> squares: array<f32, WORKGROUP>;

fn operand(is_key: bool) -> Heads {
    if is_key {
        return p.key;
    }
    return p.value;
}

fn operand_value(operand: u32, index: u32) -> f32 {
    if operand == 0u {
        return key_input[index];
    }
    return value_input[index];
}

fn store_word(is_key: bool, at: u32, word: u32) {
    if is_key {
        keys[at] = word;
    } else {
        values[at] = word;
    }
}

fn unit_of(is_key: bool, slot: u32, chunk: u32) -> u32 {
    return select(value_unit(slot, chunk), key_unit(slot, chunk), is_key);
}

// A value too large for f16 becomes infinite, so that it ends in an error. Left alone, some drivers clamp it.
fn pack_pair(pair: vec2f) -> u32 {
    let fits = abs(pair) <= vec2f(65504.0);
    let infinities = select(vec2u(0x7c00u, 0x7c000000u), vec2u(), fits);
    return pack2x16float(select(vec2f(), pair, fits)) | infinities.x | infinities.y;
}

fn staged_four(quad: u32) -> vec4f {
    return vec4f(staged[4u * quad], staged[4u * quad + 1u], staged[4u * quad + 2u], staged[4u * quad + 3u]);
}

fn store_bytes(is_key: bool, slot: u32, word: u32, factor: f32) {
    var peak = 0u;
    for (var quad = 0u; quad < 8u; quad++) {
        peak = higher_peak(peak, staged_four(word / 8u * 8u + quad));
    }
    let scale = bitcast<f32>(peak) / 127.0;
    let quants = vec4i(round(staged_four(word) / max(scale, 1e-30)));
    store_word(is_key, 4u * unit_of(is_key, slot, word / 2u) + word % 4u, pack4xI8(quants));
    if word % 8u == 0u {
        store_word(is_key, scale_word(slot, word / 2u, GROUPS), bitcast<u32>(scale * factor));
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let row = workgroup.y;
    let is_key = p.first_side + workgroup.z == 0u;
    let heads = operand(is_key);
    let head = p.first_head + workgroup.x;
    for (var column = own; column < 32u * GROUPS; column += WORKGROUP) {
        staged[column] = head_value(heads, row, head, column);
    }
    squares[own] = head_squares(heads, row, head, own, WORKGROUP);
    workgroupBarrier();
    var total = 0.0;
    if heads.norm != NO_NORM {
        for (var other = 0u; other < min(WORKGROUP, HEAD_SIZE); other++) {
            total += squares[other];
        }
    }
    let factor = head_factor(heads, total);

    let span = span_of_row(row);
    let position = span.start + row - span.first_row;
    let slot = cache_slot(page_of(page_table(span, p.group), position), workgroup.x, position);
    if select(VALUE_BYTES, KEY_BYTES, is_key) {
        for (var word = own; word < 8u * GROUPS; word += WORKGROUP) {
            store_bytes(is_key, slot, word, factor);
        }
    } else {
        for (var word = own; word < 4u * CHUNKS; word += WORKGROUP) {
            let pair = vec2f(staged[2u * word], staged[2u * word + 1u]) * factor;
            store_word(is_key, 4u * unit_of(is_key, slot, word / 4u) + word % 4u, pack_pair(pair));
        }
    }
}
