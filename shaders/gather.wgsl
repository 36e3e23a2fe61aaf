// Decodes the rows of the tokens that fall in this shard of an embedding table, 16 values an invocation.
{% include "parts/step.wgsl" %}
{% include "parts/weights.wgsl" %}

struct Parameters {
    sections: array<StoredSection, SECTIONS>,
    columns: u32,
    // Which of a row's words is the index.
    word: u32,
    // Whether to leave alone the rows that the host has given.
    takes_embeddings: u32,
    scale: f32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let section = section_of(p.sections[0]);
    let row = row_word(id.y, p.word) - section.first_row;
    if id.x >= 2u * groups_a_row() || row >= section.rows || (p.takes_embeddings != 0u && is_given(id.y)) {
        return;
    }
    let values = sixteen_{{ sections[0].name }}(section, row, id.x / 2u, id.x % 2u);
    let quads = stride_of(p.columns) / 4u;
    {% filter unroll("quad", 4) %}
        if 4u * id.x + quad < quads {
            output[id.y * quads + 4u * id.x + quad] = p.scale * values[quad];
        }
    {% endfilter %}
}
