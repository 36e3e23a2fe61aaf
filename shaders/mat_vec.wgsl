// A matrix product for a few tokens, bound by reading the weights.
//
// A team of `LANES` invocations takes `ROWS` rows, so that each input it loads serves them all. Neighbouring
// lanes read neighbouring groups of a row. Sums meet by subgroup shuffles, then in workgroup memory.
// With `EXPERTS`, a workgroup reads only the one expert that its tokens chose.

const TILE_ROWS = WORKGROUP / LANES * ROWS;
const TILE_TOKENS = TOKENS;
const SHUFFLED = 1u << SHUFFLE_LEVELS;
const RUNS_A_TEAM = LANES / SHUFFLED;
// For each token: a sum for each row, then the sum of squares.
const SUMS_A_TOKEN = ROWS + 1u;

var<workgroup> run_sums: array<f32, select(1u, WORKGROUP / SHUFFLED * SUMS, RUNS_A_TEAM > 1u)>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, place: Place) {
    multiply(workgroup.x, workgroup.y, invocation(place));
}

// for each section

fn multiply(row_tile: u32, token_tile: u32, own: u32) {
    let section = p.sections[SECTION];
    let tokens = tokens_of(token_tile);
    if is_idle(section, tokens, row_tile) {
        return;
    }
    let origin = origin_of(section, tokens);
    let lane = own % LANES;
    let first_row = row_tile * TILE_ROWS + own / LANES * ROWS;
    let groups = groups_a_row();
    var input_rows: array<u32, TOKENS>;
    for (var token = 0u; token < TOKENS; token++) { // unroll
        input_rows[token] = input_row(tokens, token);
    }

    var sums: array<f32, SUMS>;
    for (var group = lane; group < groups; group += LANES) {
        var packed: array<Group, ROWS>;
        for (var row = 0u; row < ROWS; row++) { // unroll
            packed[row] = load_group(min(origin + first_row + row, section.rows - 1u) * groups + group);
        }
        if INTEGER { // static
            for (var token = 0u; token < TOKENS; token++) { // unroll
                var squares = sums[token * SUMS_A_TOKEN + ROWS];
                let inputs = load_rounded(input_rows[token], group, &squares);
                sums[token * SUMS_A_TOKEN + ROWS] = squares;
                for (var row = 0u; row < ROWS; row++) { // unroll
                    let factors = vec4f(packed[row].scales, packed[row].offsets);
                    sums[token * SUMS_A_TOKEN + row] = rounded_dot_add(packed[row].quants, factors, inputs, sums[token * SUMS_A_TOKEN + row]);
                }
            }
        }
        if FLOAT { // static
            // Unrolling this loop too would only double the time and memory that compiling takes.
            for (var part = 0u; part < 2u; part++) {
                for (var quad = 0u; quad < 4u; quad++) { // unroll
                    var inputs: array<vec4f, TOKENS>;
                    for (var token = 0u; token < TOKENS; token++) { // unroll
                        var squares = sums[token * SUMS_A_TOKEN + ROWS];
                        inputs[token] = load_input(input_rows[token], 8u * group + 4u * part + quad, &squares);
                        sums[token * SUMS_A_TOKEN + ROWS] = squares;
                    }
                    for (var row = 0u; row < ROWS; row++) { // unroll
                        let four = weights_of(packed[row], quad);
                        for (var token = 0u; token < TOKENS; token++) { // unroll
                            sums[token * SUMS_A_TOKEN + row] = dot_add(four, inputs[token], sums[token * SUMS_A_TOKEN + row]);
                        }
                    }
                }
                for (var row = 0u; row < ROWS; row++) { // unroll
                    packed[row] = second_half(packed[row]);
                }
            }
        }
    }
    for (var index = 0u; index < SUMS; index++) { // unroll
        sums[index] = sum_of_run(sums[index]);
    }
    if RUNS_A_TEAM > 1u {
        if lane % SHUFFLED == 0u {
            for (var index = 0u; index < SUMS; index++) { // unroll
                run_sums[own / SHUFFLED * SUMS + index] = sums[index];
            }
        }
        workgroupBarrier();
    }

    for (var result = lane; result < TOKENS * RESULTS; result += LANES) {
        let token = result / RESULTS;
        let row = result % RESULTS * ROWS_A_RESULT;
        let wanted = token * SUMS_A_TOKEN + vec3u(row, row + 1u, ROWS);
        var totals = vec3f();
        if RUNS_A_TEAM > 1u {
            for (var run = 0u; run < RUNS_A_TEAM; run++) {
                let at = (own / LANES * RUNS_A_TEAM + run) * SUMS + wanted;
                totals += vec3f(run_sums[at.x], run_sums[at.y], run_sums[at.z]);
            }
        } else {
            // Indexing by a variable would move `sums` out of registers.
            for (var index = 0u; index < SUMS; index++) { // unroll
                totals = select(totals, vec3f(sums[index]), wanted == vec3u(index));
            }
        }
        store_result(section, tokens, token, first_row + row, totals.xy, totals.z);
    }
}
