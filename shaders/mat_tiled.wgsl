// A matrix product for prompts, bound by arithmetic: in f32, or with `INTEGER` by packed dot products.
//
// A workgroup takes `TILE_ROWS` rows by `TILE_TOKENS` tokens, 32 columns at a time, and every invocation multiplies
// `ROWS` by `TOKENS` of them. While it does, the next 32 columns are on their way into its registers.
{% include "parts/product.wgsl" %}
{% include "parts/prepared.wgsl" %}
{% if INTEGER %}
{% include "parts/bytes.wgsl" %}
{% endif %}
{% set WORKGROUP = TILE_ROWS // ROWS * (TILE_TOKENS // TOKENS) %}
{# An invocation decodes a group of bytes, or half a group of floats. #}
{% set WEIGHT_ROUNDS = rounds(TILE_ROWS * (1 if INTEGER else 2), WORKGROUP) %}
{% set WEIGHT_PIECES = 3 if INTEGER else 4 %}
{% set INPUT_ROUNDS = rounds(TILE_TOKENS * (3 if INTEGER else 8), WORKGROUP) %}

@group(0) @binding({{ slot.prepared }}) var<storage, read> prepared: array<vec4u>;

const TILE_ROWS = {{ TILE_ROWS }}u;
const TILE_TOKENS = {{ TILE_TOKENS }}u;
const ROWS = {{ ROWS }}u;
const TOKENS = {{ TOKENS }}u;
const ACROSS = TILE_ROWS / ROWS;
const DOWN = TILE_TOKENS / TOKENS;
const WORKGROUP = ACROSS * DOWN;
const_assert WORKGROUP % TILE_ROWS == 0u && WORKGROUP % TILE_TOKENS == 0u;

var<workgroup> weight_tile: array<vec4u, PIECES * TILE_ROWS>;
var<workgroup> input_tile: array<vec4u, PIECES * TILE_TOKENS>;

var<private> sums: array<array<f32, ROWS>, TOKENS>;
var<private> next_weights: array<array<vec4u, {{ WEIGHT_PIECES }}>, {{ WEIGHT_ROUNDS }}>;
var<private> is_signed: bool;
var<private> next_inputs: array<vec4u, {{ INPUT_ROUNDS }}>;

// Neighbouring invocations get neighbouring results, and a gate stays with its up.
fn tile_row(across: u32, row: u32) -> u32 {
    return (row / ROWS_A_RESULT * ACROSS + across) * ROWS_A_RESULT + row % ROWS_A_RESULT;
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) own: u32,
) {
    let tile = locate(workgroup, grid);
    if tile.tokens == 0u {
        return;
    }
    let row = weight_row(tile, tile_row(own % ACROSS, own % TILE_ROWS / ACROSS));
    let token = input_row(tile, own % TILE_TOKENS);
    {% for format in sections %}
    if tile.section_number == {{ loop.index0 }}u {
        fetch_{{ format.name }}(tile.section, row, token, 0u, own);
        for (var group = 1u; group <= groups_a_row(); group++) {
            publish(own);
            workgroupBarrier();
            fetch_{{ format.name }}(tile.section, row, token, min(group, groups_a_row() - 1u), own);
            multiply{{ "_" ~ format.name if INTEGER else "" }}(own % ACROSS, own / ACROSS);
            workgroupBarrier();
        }
    }
    {% endfor %}
    conclude(tile, own % ACROSS, own / ACROSS);
}

{% for format in formats %}
fn fetch_{{ format.name }}(section: Section, row: u32, token: u32, group: u32, own: u32) {
    {% filter unroll("round", INPUT_ROUNDS) %}
        let piece = min((round * WORKGROUP + own) / TILE_TOKENS, PIECES - 1u);
        next_inputs[round] = prepared[prepared_index(input_rows(), token, group, piece)];
    {% endfilter %}
    {% filter unroll("round", WEIGHT_ROUNDS) %}
        {% if INTEGER %}
        let packed = without_offsets(group_{{ format.name }}(section, row, group, group));
        is_signed = packed.is_signed;
        next_weights[round] = array(packed.quants[0], packed.quants[1], bitcast<vec4u>(vec4f(packed.scales, packed.offsets)));
        {% else %}
        let values = sixteen_{{ format.name }}(section, row, group, (round * WORKGROUP + own) / TILE_ROWS % 2u);
        next_weights[round] = array({% for quad in range(4) %}bitcast<vec4u>(values[{{ quad }}]), {% endfor %});
        {% endif %}
    {% endfilter %}
}
{% endfor %}

fn publish(own: u32) {
    {% filter unroll("round", INPUT_ROUNDS) %}
        if round * WORKGROUP + own < PIECES * TILE_TOKENS {
            input_tile[round * WORKGROUP + own] = next_inputs[round];
        }
    {% endfilter %}
    {% filter unroll("round", WEIGHT_ROUNDS) %}
        let first_piece = (round * WORKGROUP + own) / TILE_ROWS * {{ WEIGHT_PIECES }}u;
        if first_piece < PIECES {
            {% filter unroll("piece", WEIGHT_PIECES) %}
                weight_tile[(first_piece + piece) * TILE_ROWS + own % TILE_ROWS] = next_weights[round][piece];
            {% endfilter %}
        }
    {% endfilter %}
}

{% if INTEGER %}
{% for format in formats %}
fn multiply_{{ format.name }}(across: u32, down: u32) {
    var inputs: array<Bytes, TOKENS>;
    {% filter unroll("token", TOKENS) %}
        let at = token * DOWN + down;
        inputs[token] = Bytes(array(input_tile[at], input_tile[TILE_TOKENS + at]), bitcast<vec4f>(input_tile[2u * TILE_TOKENS + at]));
    {% endfilter %}
    {% filter unroll("row", ROWS) %}
        let at = row * ACROSS + across;
        let quants = array(weight_tile[at], weight_tile[TILE_ROWS + at]);
        let factors = bitcast<vec4f>(weight_tile[2u * TILE_ROWS + at]);
        {% filter unroll("token", TOKENS) %}
            sums[token][row] = bytes_dot_add_{{ format.name }}(quants, factors, is_signed, inputs[token], sums[token][row]);
        {% endfilter %}
    {% endfilter %}
}
{% endfor %}
{% else %}
fn multiply(across: u32, down: u32) {
    for (var quad = 0u; quad < 8u; quad++) {
        var fours: array<vec4f, ROWS>;
        {% filter unroll("row", ROWS) %}
            fours[row] = bitcast<vec4f>(weight_tile[quad * TILE_ROWS + row * ACROSS + across]);
        {% endfilter %}
        {% filter unroll("token", TOKENS) %}
            let inputs = bitcast<vec4f>(input_tile[quad * TILE_TOKENS + token * DOWN + down]);
            {% filter unroll("row", ROWS) %}
                sums[token][row] = dot_add(fours[row], inputs, sums[token][row]);
            {% endfilter %}
        {% endfilter %}
    }
}
{% endif %}

fn conclude(tile: Tile, across: u32, down: u32) {
    // A loop that moves the sums up, because one copy of the fused steps for each result is slow to compile.
    for (var slot = down; slot < tile.tokens; slot += DOWN) {
        {% filter unroll("result", ROWS // 2 if GATED else ROWS) %}
            const row = result * ROWS_A_RESULT;
            store_result(tile, slot, tile_row(across, row), vec2f(sums[0][row], sums[0][row + ROWS_A_RESULT - 1u]));
        {% endfilter %}
        {% filter unroll("token", TOKENS - 1) %}
            sums[token] = sums[token + 1u];
        {% endfilter %}
    }
}
