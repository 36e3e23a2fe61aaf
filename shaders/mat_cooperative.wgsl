{% include "parts/matrices.wgsl" %}
// A matrix product for prompts on cooperative matrices: f16 factors, f32 sums.
//
// A workgroup takes `TILE_ROWS` rows by `TILE_TOKENS` tokens, 32 columns at a time, and every invocation decodes its share
// of the weights. While they are multiplied, the next 32 columns are on their way into registers.
//
// Subgroups work in pairs, each on half of the rows, and the pairs take turns along the tokens. How many pairs there
// are only the driver's compiler knows, which then drops the sums that a narrower subgroup does not need.
{% set HALF = true %}
{% include "parts/product.wgsl" %}
{% include "parts/prepared.wgsl" %}
{% set ACROSS = TILE_ROWS // 2 // SIDE %}
{% set MOST_DOWN = TILE_TOKENS // SIDE // (WORKGROUP // WIDEST // 2) %}
{% set WEIGHT_ROUNDS = 2 * TILE_ROWS // WORKGROUP %}
{% set INPUT_ROUNDS = 4 * TILE_TOKENS // WORKGROUP %}

@group(0) @binding({{ slot.prepared }}) var<storage, read> prepared: array<vec4u>;

const WORKGROUP = {{ WORKGROUP }}u;
const TILE_ROWS = {{ TILE_ROWS }}u;
const TILE_TOKENS = {{ TILE_TOKENS }}u;
const ACROSS = {{ ACROSS }}u;
const AREA = SIDE * SIDE;
// Wider than 32 columns, so that a matrix's rows fall into different banks.
const STRIDE = 40u;
const INPUTS = TILE_ROWS * STRIDE;
const_assert 2u * TILE_ROWS % WORKGROUP == 0u && 4u * TILE_TOKENS % WORKGROUP == 0u;

// The weights, then the inputs.
var<workgroup> halves: array<f16, INPUTS + TILE_TOKENS * STRIDE>;
// A matrix of results for each subgroup.
var<workgroup> floats: array<f32, {{ WORKGROUP // NARROWEST }}u * AREA>;

var<private> sums: array<array<Sums, ACROSS>, {{ MOST_DOWN }}>;
var<private> next_weights: array<array<vec4h, 4>, {{ WEIGHT_ROUNDS }}>;
var<private> next_inputs: array<vec4u, {{ INPUT_ROUNDS }}>;
var<private> own_tokens: array<u32, {{ INPUT_ROUNDS }}>;

// How many matrices a subgroup has along the tokens.
fn matrices_down() -> u32 {
    return TILE_TOKENS / SIDE / (WORKGROUP / place.size / 2u);
}

// The first token and the first row of one of a subgroup's matrices.
fn corner_of(down: u32, across: u32) -> vec2u {
    return SIDE * vec2u(place.subgroup / 2u * matrices_down() + down, place.subgroup % 2u * ACROSS + across);
}

// The row and the half of a group that an invocation decodes. It takes both halves if it can, as they share most work.
fn weight_share(round: u32) -> vec2u {
    {% if WEIGHT_ROUNDS == 1 %}
    return vec2u(place.own / 2u, place.own % 2u);
    {% else %}
    return vec2u(round / 2u * WORKGROUP + place.own, round % 2u);
    {% endif %}
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(num_workgroups) grid: vec3u, own_place: Place) {
    place = own_place;
    let tile = locate(workgroup, grid);
    if tile.tokens == 0u {
        return;
    }
    {% filter unroll("round", INPUT_ROUNDS) %}
        own_tokens[round] = input_row(tile, (round * WORKGROUP + place.own) / 4u);
    {% endfilter %}
    {% for format in sections %}
    if tile.section_number == {{ loop.index0 }}u {
        fetch_{{ format.name }}(tile, 0u);
        for (var group = 1u; group <= groups_a_row(); group++) {
            publish();
            workgroupBarrier();
            fetch_{{ format.name }}(tile, min(group, groups_a_row() - 1u));
            multiply();
            workgroupBarrier();
        }
    }
    {% endfor %}
    conclude(tile);
}

{% for format in formats %}
fn fetch_{{ format.name }}(tile: Tile, group: u32) {
    {% filter unroll("round", INPUT_ROUNDS) %}
        next_inputs[round] = prepared[prepared_index(input_rows(), own_tokens[round], group, place.own % 4u)];
    {% endfilter %}
    {% filter unroll("round", WEIGHT_ROUNDS) %}
        let share = weight_share(round);
        let values = sixteen_{{ format.name }}(tile.section, weight_row(tile, share.x), group, share.y);
        next_weights[round] = array({% for quad in range(4) %}vec4h(values[{{ quad }}]), {% endfor %});
    {% endfilter %}
}
{% endfor %}

fn publish() {
    {% filter unroll("round", INPUT_ROUNDS) %}
        let index = round * WORKGROUP + place.own;
        store_eight(INPUTS + index / 4u * STRIDE + index % 4u * 8u, next_inputs[round]);
    {% endfilter %}
    {% filter unroll("round", WEIGHT_ROUNDS) %}
        let share = weight_share(round);
        {% filter unroll("quad", 4) %}
            store_four(share.x * STRIDE + 16u * share.y + 4u * quad, next_weights[round][quad]);
        {% endfilter %}
    {% endfilter %}
}

fn multiply() {
    {% filter unroll("step", 32 // SIDE) %}
        {% for across in range(ACROSS) %}
        let rows_{{ across }} = load_right(corner_of(0u, {{ across }}u).y * STRIDE + step * SIDE, STRIDE);
        {% endfor %}
        {% filter unroll("down", MOST_DOWN) %}
            if down < matrices_down() {
                let inputs = load_left(INPUTS + corner_of(down, 0u).x * STRIDE + step * SIDE, STRIDE);
                {% for across in range(ACROSS) %}
                sums[down][{{ across }}] = multiply_add(inputs, rows_{{ across }}, sums[down][{{ across }}]);
                {% endfor %}
            }
        {% endfilter %}
    {% endfilter %}
}

fn conclude(tile: Tile) {
    let start = place.subgroup * AREA;
    for (var matrix = 0u; matrix < matrices_down() * ACROSS; matrix++) {
        // Indexing by a variable would move the sums out of registers.
        {% filter unroll("down", MOST_DOWN) %}
            {% filter unroll("across", ACROSS) %}
                if down < matrices_down() && matrix == down * ACROSS + across {
                    store_sums(sums[down][across], start, SIDE);
                }
            {% endfilter %}
        {% endfilter %}
        workgroupBarrier();
        for (var at = place.member * ROWS_A_RESULT; at < AREA; at += place.size * ROWS_A_RESULT) {
            let cell = corner_of(matrix / ACROSS, matrix % ACROSS) + vec2u(at / SIDE, at % SIDE);
            let scale = bitcast<f32>(prepared[input_row(tile, cell.x)].x);
            store_result(tile, cell.x, cell.y, vec2f(floats[start + at], floats[start + at + ROWS_A_RESULT - 1u]) * scale);
        }
        workgroupBarrier();
    }
}
