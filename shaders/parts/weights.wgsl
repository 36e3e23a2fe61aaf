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

{% for format in formats %}
{% include "formats/" ~ format.name ~ ".wgsl" %}

{% if format.dense %}
// Weights `8 * index` to `8 * index + 7` of a row.
fn eight_{{ format.name }}(section: Section, row: u32, index: u32) -> array<vec4f, 2> {
    return unpack_{{ format.name }}(section.quads_start + (4u * row * groups_a_row() + index) * {{ format.quads // 4 }}u);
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
