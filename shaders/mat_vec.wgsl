{% include "parts/teams.wgsl" %}
// A matrix product for a few tokens, in which every team reads the inputs itself.
//
// That suits weights that are not quantized, of which a lane takes only eight at a time, and software adapters.

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(num_workgroups) grid: vec3u, place: Place) {
    let tile = locate(workgroup, grid);
    if tile.tokens == 0u {
        return;
    }
    let own = invocation(place);
    var rows: array<u32, ROWS>;
    var tokens: array<u32, TOKENS>;
    {% filter unroll("row", ROWS) %}
        rows[row] = weight_row(tile, own / LANES * ROWS + row);
    {% endfilter %}
    {% filter unroll("token", TOKENS) %}
        tokens[token] = input_row(tile, token);
    {% endfilter %}
    {% for format in sections %}
    if tile.section_number == {{ loop.index0 }}u {
        accumulate_{{ format.name }}(tile.section, rows, tokens, own % LANES);
    }
    {% endfor %}
    conclude(tile, own);
}

fn add_products(fours: array<vec4f, ROWS>, tokens: array<u32, TOKENS>, quad: u32) {
    {% filter unroll("token", TOKENS) %}
        var own_squares = squares[token];
        let inputs = load_input(tokens[token], quad, &own_squares);
        squares[token] = own_squares;
        {% filter unroll("row", ROWS) %}
            sums[token][row] = dot_add(fours[row], inputs, sums[token][row]);
        {% endfilter %}
    {% endfilter %}
}

{% for format in formats %}
fn accumulate_{{ format.name }}(section: Section, rows: array<u32, ROWS>, tokens: array<u32, TOKENS>, lane: u32) {
    var fours: array<vec4f, ROWS>;
    {% if format.dense %}
    for (var index = lane; index < 4u * groups_a_row(); index += LANES) {
        var eights: array<array<vec4f, 2>, ROWS>;
        {% filter unroll("row", ROWS) %}
            eights[row] = eight_{{ format.name }}(section, rows[row], index);
        {% endfilter %}
        {% filter unroll("quad", 2) %}
            {% filter unroll("row", ROWS) %}
                fours[row] = eights[row][quad];
            {% endfilter %}
            add_products(fours, tokens, 2u * index + quad);
        {% endfilter %}
    }
    {% else %}
    for (var group = lane; group < groups_a_row(); group += LANES) {
        var packed: array<Group, ROWS>;
        {% filter unroll("row", ROWS) %}
            packed[row] = group_{{ format.name }}(section, rows[row], group, group);
        {% endfilter %}
        // Unrolling this loop too would only double the time and memory that compiling takes.
        for (var half = 0u; half < 2u; half++) {
            {% filter unroll("quad", 4) %}
                {% filter unroll("row", ROWS) %}
                    fours[row] = weights_of(packed[row], quad);
                {% endfilter %}
                add_products(fours, tokens, 8u * group + 4u * half + quad);
            {% endfilter %}
            {% filter unroll("row", ROWS) %}
                packed[row] = half_first(packed[row], true);
            {% endfilter %}
        }
    }
    {% endif %}
}
{% endfor %}
