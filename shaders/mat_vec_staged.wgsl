{% set SHARED_INPUTS = true %}
{% include "parts/teams.wgsl" %}
// A product of quantized weights with a few tokens, bound by reading the weights.
//
// The workgroup copies `CHUNK` columns of the input into its memory, eight an invocation, so that neighbours read
// neighbouring floats. With `INTEGER` it also rounds them to bytes, once for all its rows. Each lane then takes a group
// of 32 weights from each of its rows, and applies the group's scales once.
{% set ROUNDS = rounds(CHUNK, 8 * WORKGROUP) %}
{% if INTEGER %}
{% include "parts/peaks.wgsl" %}
{% include "parts/bytes.wgsl" %}
{% endif %}

// This and `LANES` are multiples of 8, so a lane always has the same group of a block.
const GROUPS = {{ CHUNK // 32 }}u;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(num_workgroups) grid: vec3u, place: Place) {
    let tile = locate(workgroup, grid);
    if tile.tokens == 0u {
        return;
    }
    let own = invocation(place);
    for (var first = 0u; first < groups_a_row(); first += GROUPS) {
        let count = min(GROUPS, groups_a_row() - first);
        if first > 0u {
            workgroupBarrier();
        }
        {% filter unroll("token", TOKENS) %}
            var eights: array<array<vec4f, 2>, {{ ROUNDS }}>;
            {% filter unroll("round", ROUNDS) %}
                let index = round * WORKGROUP + own;
                let quad = 8u * first + 2u * min(index, 4u * count - 1u);
                var more = 0.0;
                let row = input_row(tile, token);
                eights[round] = array(load_input(row, quad, &more), load_input(row, quad + 1u, &more));
                squares[token] += select(0.0, more, index < 4u * count);
            {% endfilter %}
            {% filter unroll("round", ROUNDS) %}
                stage(token, round * WORKGROUP + own, eights[round]);
            {% endfilter %}
        {% endfilter %}
        workgroupBarrier();
        {% for format in sections %}
        if tile.section_number == {{ loop.index0 }}u {
            accumulate_{{ format.name }}(tile, first, count, own);
        }
        {% endfor %}
    }
    conclude(tile, own);
}

{% if INTEGER %}
// For each token and half, 16 bytes of every group.
var<workgroup> quants: array<array<array<vec2u, 2u * GROUPS>, 2>, TOKENS>;
var<workgroup> factors: array<array<vec4f, GROUPS>, TOKENS>;

// Four neighbours hold a group.
fn stage(token: u32, index: u32, values: array<vec4f, 2>) {
    var peak = higher_peak(higher_peak(SMALLEST_PEAK, values[0]), values[1]);
    peak = max(peak, subgroupShuffleXor(peak, 1u));
    peak = max(peak, subgroupShuffleXor(peak, 2u));
    let scale = bitcast<f32>(peak) / 127.0;
    let inverse = 1.0 / scale;
    let words = vec2u(to_bytes(values[0] * inverse), to_bytes(values[1] * inverse));
    var sum = sum_of_bytes(words.x) + sum_of_bytes(words.y);
    sum += subgroupShuffleXor(sum, 1u);
    let other_half = subgroupShuffleXor(sum, 2u);
    let group = index / 4u;
    if group < GROUPS {
        quants[token][index / 2u % 2u][2u * group + index % 2u] = words;
        if index % 4u == 0u {
            factors[token][group] = factors_of(scale, sum, other_half);
        }
    }
}

fn staged_half(token: u32, half: u32, group: u32) -> vec4u {
    return vec4u(quants[token][half][2u * group], quants[token][half][2u * group + 1u]);
}
{% else %}
// For each token, each quad of every group. One more, so that a group's quads fall into different banks.
var<workgroup> staged: array<array<array<vec4f, GROUPS + 1u>, 8>, TOKENS>;

fn stage(token: u32, index: u32, values: array<vec4f, 2>) {
    if index / 4u < GROUPS {
        staged[token][index % 4u * 2u][index / 4u] = values[0];
        staged[token][index % 4u * 2u + 1u][index / 4u] = values[1];
    }
}
{% endif %}

{% for format in formats %}
fn accumulate_{{ format.name }}(tile: Tile, first: u32, count: u32, own: u32) {
    for (var group = own % LANES; group < count; group += LANES) {
        var packed: array<Group, ROWS>;
        {% filter unroll("row", ROWS) %}
            packed[row] = group_{{ format.name }}(tile.section, weight_row(tile, own / LANES * ROWS + row), first + group, own);
        {% endfilter %}
        {% if INTEGER %}
        {% filter unroll("token", TOKENS) %}
            let inputs = Bytes(array(staged_half(token, 0u, group), staged_half(token, 1u, group)), factors[token][group]);
            {% filter unroll("row", ROWS) %}
                let stored = packed[row];
                let scales = vec4f(stored.scales, stored.offsets);
                sums[token][row] = bytes_dot_add_{{ format.name }}(stored.quants, scales, stored.is_signed, inputs, sums[token][row]);
            {% endfilter %}
        {% endfilter %}
        {% else %}
        {% filter unroll("half", 2) %}
            {% filter unroll("token", TOKENS) %}
                let inputs = array({% for quad in range(4) %}staged[token][4u * half + {{ quad }}u][group], {% endfor %});
                let total = dot(inputs[0] + inputs[1] + inputs[2] + inputs[3], vec4f(1.0));
                {% filter unroll("row", ROWS) %}
                    var sum = 0.0;
                    {% filter unroll("quad", 4) %}
                        sum = dot_add(quants_of(packed[row], 4u * half + quad), inputs[quad], sum);
                    {% endfilter %}
                    sums[token][row] = fma(packed[row].scales[half], sum, fma(packed[row].offsets[half], total, sums[token][row]));
                {% endfilter %}
            {% endfilter %}
        {% endfilter %}
        {% endif %}
    }
}
{% endfor %}
