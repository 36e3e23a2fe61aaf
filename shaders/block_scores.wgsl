// Scores the blocks that sparse attention chooses among. An invocation takes one block for one token, four heads at a time.
{% include "parts/step.wgsl" %}
{% include "parts/heads.wgsl" %}
{% include "parts/cache.wgsl" %}

struct Parameters {
    query: Heads,
    heads: u32,
    group: u32,
    cache_heads: u32,
    block: u32,
    count: u32,
    first_row: u32,
    most_blocks: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.keys }}) var<storage, read> keys: array<vec4u>;
// By row from the first, then block.
@group(0) @binding({{ slot.scores }}) var<storage, read_write> scores: array<f32>;

const WORKGROUP = 128u;

// Four heads, by column.
var<workgroup> staged: array<vec4f, 8u * CHUNKS>;
// Their norms' factors; 0 for those beyond the last.
var<workgroup> factors: array<f32, 4>;

fn operand_value(operand: u32, index: u32) -> f32 {
    return input[index];
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let row = p.first_row + workgroup.y;
    let span = span_of_row(row);
    let blocks = (span.start + row - span.first_row + 1u) / p.block;
    if blocks <= p.count || workgroup.x * WORKGROUP >= blocks {
        return;
    }
    let block = workgroup.x * WORKGROUP + own;
    let position = (min(block, blocks - 1u) + 1u) * p.block - 1u;
    let slot = cache_slot(page_of(page_table(span, p.group), position), 0u, position);
    var score = 0.0;
    for (var first = 0u; first < p.heads; first += 4u) {
        for (var column = own; column < 8u * CHUNKS; column += WORKGROUP) {
            staged[column] = vec4f({% for lane in range(4) %}head_value(p.query, row, min(first + {{ lane }}u, p.heads - 1u), column), {% endfor %});
        }
        if own < 4u {
            let squares = head_squares(p.query, row, min(first + own, p.heads - 1u), 0u, 1u);
            factors[own] = select(0.0, head_factor(p.query, squares), first + own < p.heads);
        }
        workgroupBarrier();
        var products = vec4f();
        for (var chunk = 0u; chunk < CHUNKS; chunk++) {
            let words = keys[key_unit(slot, chunk)];
            {% filter unroll("word", 4) %}
                let pair = unpack2x16float(words[word]);
                products += staged[8u * chunk + 2u * word] * pair.x + staged[8u * chunk + 2u * word + 1u] * pair.y;
            {% endfilter %}
        }
        score += dot(max(products, vec4f()), vec4f(factors[0], factors[1], factors[2], factors[3]));
        workgroupBarrier();
    }
    if block < blocks {
        scores[workgroup.y * p.most_blocks + block] = score;
    }
}
