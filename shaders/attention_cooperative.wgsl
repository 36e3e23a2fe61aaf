{% include "parts/matrices.wgsl" %}
// Flash attention for prompts on cooperative matrices, over f16 keys and values of one size: 32 queries by a page of
// keys at a time.
//
// Four subgroups each multiply a quarter; any further ones help only with the rest. WGSL cannot scale a matrix's rows,
// so a query's weights stay relative to an old largest score until one exceeds that by `SLACK`. Only then do the sums
// go through workgroup memory to be scaled.
{% include "parts/queries.wgsl" %}
{% include "parts/scalars.wgsl" %}
{% include "parts/peaks.wgsl" %}
{% set BANDS = rounds(HEAD_SIZE, 32) %}
{% set SPLIT = 16 // SIDE %}
{% set LOADS = rounds(32 * 4 * BANDS, WORKGROUP) %}
{% set OWN_KEYS = 32 * 32 // WORKGROUP %}

@group(0) @binding({{ slot.keys }}) var<storage, read> keys: array<vec4u>;
@group(0) @binding({{ slot.values }}) var<storage, read> values: array<vec4u>;

const WORKGROUP = {{ WORKGROUP }}u;
const QUERIES = 32u;
// Of 32 columns each.
const BANDS = {{ BANDS }}u;
const COLUMNS = 32u * BANDS;
// The matrices along each side of a subgroup's 16 by 16 results.
const SPLIT = {{ SPLIT }}u;
// The invocations that share a query, and the keys of each.
const LANES = WORKGROUP / QUERIES;
const OWN_KEYS = {{ OWN_KEYS }}u;

// Weights are this much larger, so that small ones stay normal in f16. With the slack, the largest is 38,000.
const LIFT = 256.0;
const SLACK = 5.0;
// A query's largest value is scaled to about this, which leaves room for its rotation.
const SCALED_PEAK = 256.0;

// Strides are wider than their rows, so that those fall into different banks.
const LONG = COLUMNS + 8u;
const SHORT = PAGE + 8u;
const FLOAT_STRIDE = 36u;
const WEIGHTS = QUERIES * LONG;
const STAGED = WEIGHTS + QUERIES * SHORT;

// The queries; their weights; then in turn a page's keys, and its values by column.
var<workgroup> halves: array<f16, STAGED + COLUMNS * SHORT>;
// 32 values for each query: its scores, or a band of its sums.
var<workgroup> floats: array<f32, QUERIES * FLOAT_STRIDE>;
var<workgroup> outgrown: atomic<u32>;

alias Quarter = array<array<Sums, SPLIT>, SPLIT>;

var<private> sums: array<Quarter, BANDS>;
// Stays zero.
var<private> no_sums: Quarter;

// The first query, and the first key or column, of one of a subgroup's matrices.
fn corner_of(down: u32, across: u32) -> vec2u {
    return 16u * vec2u(place.subgroup / 2u, place.subgroup % 2u) + SIDE * vec2u(down, across);
}

fn float_index(corner: vec2u) -> u32 {
    return corner.x * FLOAT_STRIDE + corner.y;
}

// Of the invocation's own query.
fn own_float(index: u32) -> u32 {
    return float_index(vec2u(place.own / LANES, index));
}

fn store_quarter(quarter: Quarter) {
    {% filter unroll("down", SPLIT) %}
        {% filter unroll("across", SPLIT) %}
            store_sums(quarter[down][across], float_index(corner_of(down, across)), FLOAT_STRIDE);
        {% endfilter %}
    {% endfilter %}
}

// Adds the products over `SIDE` columns of two tiles.
fn multiply(before: Quarter, left: u32, right: u32, stride: u32) -> Quarter {
    var quarter = before;
    {% filter unroll("down", SPLIT) %}
        {% filter unroll("across", SPLIT) %}
            let at = vec2u(left, right) + corner_of(down, across) * stride;
            quarter[down][across] = multiply_add(load_left(at.x, stride), load_right(at.y, stride), quarter[down][across]);
        {% endfilter %}
    {% endfilter %}
    return quarter;
}

// The invocation's chunks of a key and of a value.
fn load_page(share: Share, block: u32) -> array<array<vec4u, 2>, {{ LOADS }}> {
    let slot = slot_of(share, page_of(share.table, min(block, share.end - 1u)), block + place.own % PAGE);
    var stored: array<array<vec4u, 2>, {{ LOADS }}>;
    {% filter unroll("round", LOADS) %}
        let chunk = min((round * WORKGROUP + place.own) / PAGE, CHUNKS - 1u);
        stored[round] = array(keys[key_unit(slot, chunk)], values[value_unit(slot, chunk)]);
    {% endfilter %}
    return stored;
}

fn is_staged(round: u32, column: u32) -> bool {
    return (round + 1u) * WORKGROUP <= 4u * COLUMNS || column < COLUMNS;
}

// Gives the factor for the query's scores.
fn stage_query(query: Query) -> f32 {
    let lane = place.own % LANES;
    let head = p.first_query_head + query.head;
    var peak = 0u;
    for (var column = lane; column < HEAD_SIZE; column += LANES) {
        peak = higher_peak(peak, weighted_values(p.query, head_start(p.query, query.row, head), vec2u(column)).xxxx);
    }
    floats[own_float(lane)] = binade_of(peak);
    floats[own_float(LANES + lane)] = head_squares(p.query, query.row, head, lane, LANES);
    workgroupBarrier();
    var squares = 0.0;
    for (var other = 0u; other < LANES; other++) {
        peak = max(peak, bitcast<u32>(floats[own_float(other)]));
        squares += floats[own_float(LANES + other)];
    }
    let scale = binade_of(peak) / SCALED_PEAK;
    for (var column = lane; column < COLUMNS; column += LANES) {
        halves[place.own / LANES * LONG + column] = f16(query_value(query, column) / scale);
    }
    return p.scale * scale * head_factor(p.query, squares);
}

// Gives the sum of the weights that this invocation stored.
fn store_weights(query: Query, block: u32, factor: f32, largest: f32) -> f32 {
    var total = 0.0;
    var is_outgrown = false;
    {% filter unroll("quad", OWN_KEYS // 4) %}
        let first = place.own % LANES * OWN_KEYS + 4u * quad;
        var weights: vec4f;
        {% filter unroll("key", 4) %}
            let excess = select(LOWEST, floats[own_float(first + key)] * factor - largest, sees(query, block + first + key));
            is_outgrown |= excess > SLACK;
            weights[key] = LIFT * exp(at_most(excess, SLACK));
        {% endfilter %}
        store_four(WEIGHTS + place.own / LANES * SHORT + first, vec4h(weights));
        total += dot(weights, vec4f(1.0));
    {% endfilter %}
    if is_outgrown {
        atomicStore(&outgrown, 1u);
    }
    return total;
}

fn store_band(wanted: u32) {
    // Indexing by a variable would move the sums out of registers.
    {% filter unroll("band", BANDS) %}
        if place.subgroup < 4u && band == wanted {
            store_quarter(sums[band]);
        }
    {% endfilter %}
    workgroupBarrier();
}

fn fade_sums(fading: f32) {
    for (var wanted = 0u; wanted < BANDS; wanted++) {
        store_band(wanted);
        for (var column = place.own % LANES; column < 32u; column += LANES) {
            floats[own_float(column)] *= fading;
        }
        workgroupBarrier();
        {% filter unroll("band", BANDS) %}
            if place.subgroup < 4u && band == wanted {
                {% filter unroll("down", SPLIT) %}
                    {% filter unroll("across", SPLIT) %}
                        sums[band][down][across] = load_sums(float_index(corner_of(down, across)), FLOAT_STRIDE);
                    {% endfilter %}
                {% endfilter %}
            }
        {% endfilter %}
        workgroupBarrier();
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, own_place: Place) {
    place = own_place;
    let share = locate(workgroup);
    if is_idle(share) {
        return;
    }
    let query = query_in(share, place.own / LANES);
    // Only the invocation that will replace it reads it: naga's storage barrier is not valid beside these matrices.
    if place.own % LANES == 0u {
        var stored = vec2f(LOWEST, 0.0);
        if query.is_present {
            stored = earlier_softmax(share, query);
        }
        floats[own_float(2u * LANES)] = stored.x;
        floats[own_float(2u * LANES + 1u)] = stored.y;
    }
    let factor = stage_query(query);
    let earlier = vec2f(floats[own_float(2u * LANES)], floats[own_float(2u * LANES + 1u)]);
    var largest = earlier.x;
    var total = 0.0;
    let key = place.own % PAGE;

    // A page is loaded a round ahead. Compilers would otherwise move each load down to its use.
    var stored = load_page(share, first_page(share));
    for (var block = first_page(share); block < share.end; block += PAGE) {
        // Columns beyond the head repeat its last chunk. They meet zeros in the queries, and are not stored.
        {% filter unroll("round", LOADS) %}
            let column = (round * WORKGROUP + place.own) / PAGE * 8u;
            if is_staged(round, column) {
                store_eight(STAGED + key * LONG + column, stored[round][0]);
            }
        {% endfilter %}
        if place.own == 0u {
            atomicStore(&outgrown, 0u);
        }
        workgroupBarrier();
        if place.subgroup < 4u {
            var scores = no_sums;
            for (var column = 0u; column < COLUMNS; column += SIDE) {
                scores = multiply(scores, column, STAGED + column, LONG);
            }
            store_quarter(scores);
        }
        workgroupBarrier();

        {% filter unroll("round", LOADS) %}
            let column = (round * WORKGROUP + place.own) / PAGE * 8u;
            let fours = array(bitcast<vec4h>(stored[round][1].xy), bitcast<vec4h>(stored[round][1].zw));
            if is_staged(round, column) {
                {% filter unroll("lane", 8) %}
                    halves[STAGED + (column + lane) * SHORT + key] = fours[lane / 4u][lane % 4u];
                {% endfilter %}
            }
        {% endfilter %}
        stored = load_page(share, block + PAGE);
        var added = store_weights(query, block, factor, largest);
        if workgroupUniformLoad(&outgrown) != 0u {
            let before = largest;
            for (var other = 0u; other < PAGE; other++) {
                largest = max(largest, select(LOWEST, floats[own_float(other)] * factor, sees(query, block + other)));
            }
            added = store_weights(query, block, factor, largest);
            total *= exp(before - largest);
            workgroupBarrier();
            if block > first_page(share) {
                fade_sums(exp(before - largest));
            }
        }
        total += added;
        if place.subgroup < 4u {
            {% filter unroll("step", 32 // SIDE) %}
                {% filter unroll("band", BANDS) %}
                    sums[band] = multiply(sums[band], WEIGHTS + step * SIDE, STAGED + 32u * band * SHORT + step * SIDE, SHORT);
                {% endfilter %}
            {% endfilter %}
        }
        workgroupBarrier();
    }
    conclude(share, query, earlier, vec2f(largest, total));
}

fn conclude(share: Share, query: Query, earlier: vec2f, own: vec2f) {
    workgroupBarrier();
    floats[own_float(place.own % LANES)] = own.y;
    workgroupBarrier();
    let fading = exp(earlier.x - own.x);
    var softmax = vec2f(own.x, earlier.y * fading);
    for (var other = 0u; other < LANES; other++) {
        softmax.y += floats[own_float(other)] / LIFT;
    }
    for (var band = 0u; band < BANDS; band++) {
        workgroupBarrier();
        store_band(band);
        for (var index = place.own % LANES; index < 32u && query.is_present; index += LANES) {
            let column = 32u * band + index;
            store_column(share, query, column, floats[own_float(index)] / LIFT + earlier_sum(query, column) * fading, softmax);
        }
    }
}
