// A matrix product for prompts, bound by arithmetic.
//
// A workgroup takes `TILE_ROWS` rows by `TILE_TOKENS` tokens. It decodes 32 columns of each into workgroup
// memory once, and every invocation multiplies `ROWS` by `TOKENS` of them in registers.

const ACROSS = TILE_ROWS / ROWS;
const DOWN = TILE_TOKENS / TOKENS;
// At least `TILE_ROWS` and `TILE_TOKENS`, so that one invocation loads each.
const WORKGROUP = ACROSS * DOWN;

var<workgroup> weight_tile: array<vec4f, 8u * TILE_ROWS>;
var<workgroup> input_tile: array<vec4f, 8u * TILE_TOKENS>;

// Neighbouring invocations get neighbouring results, and a gate stays with its up.
fn tile_row(across: u32, row: u32) -> u32 {
    return (row / ROWS_A_RESULT * ACROSS + across) * ROWS_A_RESULT + row % ROWS_A_RESULT;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    // Tokens vary fastest, so that workgroups which run together read the same weights.
    let first_token = workgroup.x * TILE_TOKENS;
    let first_row = workgroup.y * TILE_ROWS;
    let across = own % ACROSS;
    let down = own / ACROSS;
    let groups = groups_a_row();
    let loaded_row = min(first_row + tile_row(across, down), p.rows - 1u);
    // The last invocations load tokens while the first load rows.
    let token_slot = own - (WORKGROUP - TILE_TOKENS);
    let loaded_token = min(first_token + token_slot, token_count() - 1u);

    var sums: array<f32, TOKENS * ROWS>;
    var squares = 0.0;
    for (var group = 0u; group < groups; group++) {
        if own < TILE_ROWS {
            let packed = load_group(loaded_row * groups + group);
            for (var quad = 0u; quad < 8u; quad++) { // unroll
                weight_tile[quad * TILE_ROWS + own] = weights_of(packed, quad);
            }
        }
        if token_slot < TILE_TOKENS {
            for (var quad = 0u; quad < 8u; quad++) { // unroll
                input_tile[quad * TILE_TOKENS + token_slot] = load_input(loaded_token, 8u * group + quad, &squares);
            }
        }
        workgroupBarrier();
        for (var quad = 0u; quad < 8u; quad++) {
            var fours: array<vec4f, ROWS>;
            for (var row = 0u; row < ROWS; row++) { // unroll
                fours[row] = weight_tile[quad * TILE_ROWS + row * ACROSS + across];
            }
            for (var token = 0u; token < TOKENS; token++) { // unroll
                let inputs = input_tile[quad * TILE_TOKENS + token * DOWN + down];
                for (var row = 0u; row < ROWS; row++) { // unroll
                    sums[token * ROWS + row] = dot_add(fours[row], inputs, sums[token * ROWS + row]);
                }
            }
        }
        workgroupBarrier();
    }

    if NORM {
        if token_slot < TILE_TOKENS {
            input_tile[token_slot].x = squares;
        }
        workgroupBarrier();
    }
    for (var token = 0u; token < TOKENS; token++) { // unroll
        if NORM {
            squares = input_tile[token * DOWN + down].x;
        }
        for (var result = 0u; result < RESULTS; result++) { // unroll
            let pair = vec2f(
                sums[token * ROWS + result * ROWS_A_RESULT],
                sums[token * ROWS + (result + 1u) * ROWS_A_RESULT - 1u],
            );
            let row = first_row + tile_row(across, result * ROWS_A_RESULT);
            store_result(first_token + token * DOWN + down, row, pair, squares);
        }
    }
}
