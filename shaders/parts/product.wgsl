// What all kernels of a matrix product share: which results a workgroup computes, and the fused steps after them.
//
// The kernel defines `TILE_ROWS` and `TILE_TOKENS`. With `GATED`, a shard's rows alternate between gate and up.
{% include "parts/step.wgsl" %}
{% include "parts/scalars.wgsl" %}
{% include "parts/activation.wgsl" %}
{% include "parts/weights.wgsl" %}

struct Parameters {
    sections: array<StoredSection, SECTIONS>,
    alpha: f32,
    limit: f32,
    columns: u32,
    // Which of the batch's counts of rows the product has, and how many results for each.
    symbol: u32,
    choices: u32,
    choices_an_input: u32,
    width: u32,
    expert_rows: u32,
    epsilon: f32,
    bias_start: u32,
    scales_start: u32,
    repeat: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;
{% if NORM or BIAS or SCALED %}
// The norm's weight, the bias, then the scales: one for each row, or for each of an expert's matrices.
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<vec4f>;

// An entry, and if it is a gate's, that of its up.
fn pair_at(at: u32) -> vec2f {
    return vec2f(vectors[at / 4u][at % 4u], vectors[at / 4u][(at % 4u) | 1u]);
}
{% endif %}
{% if RESIDUAL %}
@group(0) @binding({{ slot.residual }}) var<storage, read> residual: array<f32>;
{% endif %}
{% if EXPERTS %}
// With `GROUPED`, the tiles of expert_sort.wgsl.
@group(0) @binding({{ slot.route }}) var<storage, read> route: array<f32>;
{% endif %}

const ROWS_A_RESULT = {{ 2 if GATED else 1 }}u;

// A workgroup's share. With experts, each of a token's choices counts as a token here.
struct Tile {
    section: Section,
    section_number: u32,
    // Where in the section the expert's rows start. For one that starts in an earlier shard, it wraps around.
    origin: u32,
    // From the origin.
    first_row: u32,
    // With `GROUPED`, where `route` lists the tokens.
    first_token: u32,
    // 0 if the workgroup has nothing to do.
    tokens: u32,
}

// Tokens vary fastest, so that workgroups which run together read the same weights.
fn locate(workgroup: vec3u, grid: vec3u) -> Tile {
    var tile = Tile(section_of(p.sections[0]), 0u, 0u, (p.repeat * grid.y + workgroup.y) * TILE_ROWS, 0u, 0u);
    {% for number in range(1, sections | length) %}
    if tile.first_row >= tile.section.rows {
        tile.first_row -= (tile.section.rows + TILE_ROWS - 1u) / TILE_ROWS * TILE_ROWS;
        tile.section = section_of(p.sections[{{ number }}]);
        tile.section_number = {{ number }}u;
    }
    {% endfor %}
    {% if GROUPED %}
    let at = 1u + workgroup.x * (2u + TILE_TOKENS);
    let expert = u32(route[at]);
    tile.first_token = at + 2u;
    tile.tokens = select(0u, u32(route[at + 1u]), workgroup.x < u32(route[0]));
    {% else %}
    tile.first_token = workgroup.x * TILE_TOKENS;
    tile.tokens = min(TILE_TOKENS, batch.rows[p.symbol] * p.choices - tile.first_token);
    {% if EXPERTS %}
    let expert = u32(route[tile.first_token / p.choices * stride_of(2u * p.choices) + tile.first_token % p.choices]);
    {% endif %}
    {% endif %}
    {% if EXPERTS %}
    tile.origin = expert * p.expert_rows - tile.section.first_row;
    {% endif %}
    let last_row = tile.origin + tile.first_row + TILE_ROWS - 1u;
    tile.tokens = select(0u, tile.tokens, last_row < tile.section.rows + TILE_ROWS - 1u);
    return tile;
}

// A row of the tile, in its section. Those outside the section repeat its last.
fn weight_row(tile: Tile, row: u32) -> u32 {
    return min(tile.origin + tile.first_row + row, tile.section.rows - 1u);
}

// Slots beyond the last token repeat it.
fn token_in(tile: Tile, slot: u32) -> u32 {
    let at = tile.first_token + min(slot, tile.tokens - 1u);
    return {{ "u32(route[at])" if GROUPED else "at" }};
}

fn input_row(tile: Tile, slot: u32) -> u32 {
    return token_in(tile, slot){{ " / p.choices_an_input" if EXPERTS else "" }};
}

fn input_rows() -> u32 {
    return batch.rows[p.symbol] * (p.choices / p.choices_an_input);
}

// Finishes the sum for a row of the tile, and with `GATED` the one for the next row.
fn store_result(tile: Tile, slot: u32, own_row: u32, sums: vec2f) {
    let row = tile.origin + tile.first_row + own_row;
    let column = tile.first_row + own_row{{ "" if EXPERTS else " + tile.section.first_row" }};
    if slot >= tile.tokens || column >= p.expert_rows || row >= tile.section.rows {
        return;
    }
    var results = sums;
    {% if SCALED %}
    results *= pair_at(p.scales_start + (tile.section.first_row + row){{ " / p.expert_rows * ROWS_A_RESULT" if EXPERTS else "" }});
    {% endif %}
    {% if BIAS %}
    results += pair_at(p.bias_start + tile.section.first_row + row);
    {% endif %}
    var result = {{ "glu(results.x, results.y)" if GATED else "glu(results.x, 1.0)" if ACTIVATION else "results.x" }};
    let index = token_in(tile, slot) * stride_of(p.width) + column / ROWS_A_RESULT;
    {% if RESIDUAL %}
    result += residual[index];
    {% endif %}
    output[index] = result;
}
