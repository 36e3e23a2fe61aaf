{% include "parts/subgroups.wgsl" %}
// What both products for a few tokens share. A team of `LANES` invocations takes `ROWS` rows, so that each input it
// loads serves them all. Neighbouring lanes read neighbouring weights. Sums meet by shuffles, then in workgroup memory.
{% include "parts/product.wgsl" %}
{% include "parts/inputs.wgsl" %}

const WORKGROUP = {{ WORKGROUP }}u;
const LANES = {{ LANES }}u;
const ROWS = {{ ROWS }}u;
const TOKENS = {{ TOKENS }}u;
const TILE_ROWS = WORKGROUP / LANES * ROWS;
const TILE_TOKENS = TOKENS;
const RESULTS = ROWS / ROWS_A_RESULT;
const RUNS = WORKGROUP / SHUFFLED;
const RUNS_A_TEAM = LANES / SHUFFLED;

var<private> sums: array<array<f32, ROWS>, TOKENS>;
// Of each token's inputs: a team's lanes hold them all, or with `SHARED_INPUTS` the workgroup does.
var<private> squares: array<f32, TOKENS>;

{% if SHARED_INPUTS or LANES > SHUFFLED %}
// For each token, every run's sums for each row, then its squares.
var<workgroup> run_sums: array<array<array<f32, RUNS>, ROWS + 1u>, TOKENS>;

fn total_of(token: u32, row: u32, first_run: u32, runs: u32) -> f32 {
    var total = 0.0;
    for (var run = 0u; run < runs; run++) {
        total += run_sums[token][row][first_run + run];
    }
    return total;
}
{% endif %}

fn conclude(tile: Tile, own: u32) {
    {% filter unroll("token", TOKENS) %}
        {% filter unroll("row", ROWS) %}
            sums[token][row] = sum_of_run(sums[token][row]);
        {% endfilter %}
        {% if NORM %}
        squares[token] = sum_of_run(squares[token]);
        {% endif %}
    {% endfilter %}
    {% if SHARED_INPUTS or LANES > SHUFFLED %}
    if own % SHUFFLED == 0u {
        {% filter unroll("token", TOKENS) %}
            {% filter unroll("row", ROWS) %}
                run_sums[token][row][own / SHUFFLED] = sums[token][row];
            {% endfilter %}
            {% if NORM %}
            run_sums[token][ROWS][own / SHUFFLED] = squares[token];
            {% endif %}
        {% endfilter %}
    }
    workgroupBarrier();
    {% endif %}

    let team = own / LANES;
    for (var result = own % LANES; result < TOKENS * RESULTS; result += LANES) {
        let own_token = result / RESULTS;
        let rows = result % RESULTS * ROWS_A_RESULT + vec2u(0u, ROWS_A_RESULT - 1u);
        {% if SHARED_INPUTS or LANES > SHUFFLED %}
        let first = team * RUNS_A_TEAM;
        let pair = vec2f(total_of(own_token, rows.x, first, RUNS_A_TEAM), total_of(own_token, rows.y, first, RUNS_A_TEAM));
        {% if NORM %}
        let own_squares = total_of(own_token, ROWS, {{ "0u, RUNS" if SHARED_INPUTS else "first, RUNS_A_TEAM" }});
        {% endif %}
        {% else %}
        // Indexing by a variable would move the sums out of registers.
        var pair = vec2f();
        var own_squares = 0.0;
        {% filter unroll("token", TOKENS) %}
            {% filter unroll("row", ROWS) %}
                pair = select(pair, vec2f(sums[token][row]), own_token * ROWS + rows == vec2u(token * ROWS + row));
            {% endfilter %}
            own_squares = select(own_squares, squares[token], own_token == token);
        {% endfilter %}
        {% endif %}
        store_result(tile, own_token, team * ROWS + rows.x, pair{{ " * norm_factor(own_squares)" if NORM else "" }});
    }
}
