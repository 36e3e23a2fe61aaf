// A shard of weights, and a reader for each of its formats.
//
// Rows are padded to whole groups of 32 weights. A section holds two planes: the aligned vec4s of every block, then
// the other bytes of every block. The format's codebook lies between them, last word first.

// The rows of a shard that share a format.
struct Section {
    // Of the stacked matrices.
    first_row: u32,
    rows: u32,
    // Where its planes start in the shard: in vec4s, and in words.
    quads_start: u32,
    narrow_start: u32,
}

const SECTIONS = {{ sections | length }}u;

@group(0) @binding({{ slot.weights }}) var<storage, read> weights: array<vec4u>;
{% if sections | rejectattr("dense") | list %}
// The same buffer.
@group(0) @binding({{ slot.weight_words }}) var<storage, read> weight_words: array<u32>;
{% include "parts/quantized.wgsl" %}
{% endif %}

// The same in the uniform. Vulkan allows no variable of a type that a buffer also holds.
struct StoredSection {
    words: vec4u,
}

fn section_of(stored: StoredSection) -> Section {
    return Section(stored.words.x, stored.words.y, stored.words.z, stored.words.w);
}

fn groups_a_row() -> u32 {
    return (p.columns + 31u) / 32u;
}

// Four E4M3 floats, over 256: moved down a bit, each is the top of an f16.
fn shrunk_e4m3(bytes: u32) -> vec4f {
    let tops = vec2u(bytes << 8u, bytes);
    let pairs = (tops & vec2u(0x80008000u)) | ((tops >> vec2u(1u)) & vec2u(0x3f803f80u));
    return vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y)).xzyw;
}

// Bytes `8 * index` to `8 * index + 7` of a section as E4M3 floats, times `scale`.
fn eight_e4m3(section: Section, index: u32, scale: f32) -> array<vec4f, 2> {
    let quad = weights[section.quads_start + index / 2u];
    let words = select(quad.xy, quad.zw, index % 2u == 1u);
    return array(shrunk_e4m3(words.x) * (256.0 * scale), shrunk_e4m3(words.y) * (256.0 * scale));
}

{% for format in formats %}
{% include "formats/" ~ format.name ~ ".wgsl" %}

{% if format.dense %}
// Weights `8 * index` to `8 * index + 7` of a row.
fn eight_{{ format.name }}(section: Section, row: u32, index: u32) -> array<vec4f, 2> {
    return unpack_{{ format.name }}(section, 4u * row * groups_a_row() + index);
}
{% else %}
// `within` is the group's number in its block. Where a loop keeps that the same, much of unpacking leaves the loop.
fn group_{{ format.name }}(section: Section, row: u32, group: u32, within: u32) -> Group {
    let block = row * (groups_a_row() / {{ format.groups }}u) + group / {{ format.groups }}u;
    let narrow = 4u * section.narrow_start + block * {{ format.narrow }}u;
    let stored = Block(section.quads_start + block * {{ format.quads }}u, narrow, section.narrow_start);
    return unpack_{{ format.name }}(stored, within % {{ format.groups }}u);
}
{% endif %}

// The first or the last 16 weights of a group.
fn sixteen_{{ format.name }}(section: Section, row: u32, group: u32, half: u32) -> array<vec4f, 4> {
    {% if format.dense %}
    let first = eight_{{ format.name }}(section, row, 4u * group + 2u * half);
    let second = eight_{{ format.name }}(section, row, 4u * group + 2u * half + 1u);
    return array(first[0], first[1], second[0], second[1]);
    {% else %}
    let own = half_first(group_{{ format.name }}(section, row, group, group), half == 1u);
    return array({% for quad in range(4) %}weights_of(own, {{ quad }}u), {% endfor %});
    {% endif %}
}
{% endfor %}
