// A matrix product for prompts, bound by arithmetic.
//
// A workgroup takes `TILE_ROWS` rows by `TILE_TOKENS` tokens. It decodes 32 columns of each into workgroup
// memory once, and every invocation multiplies `ROWS` by `TOKENS` of them in registers.

const ACROSS = TILE_ROWS / ROWS;
const DOWN = TILE_TOKENS / TOKENS;
// At least `TILE_ROWS` and `TILE_TOKENS`, so that one invocation loads each.
const WORKGROUP = ACROSS * DOWN;
// The vec4s that hold 32 columns: floats; with `INTEGER` two of bytes and one of factors; with `HALF` only a scale.
const PIECES = select(select(1u, 3u, INTEGER), 8u, FLOAT);

var<workgroup> weight_tile: array<vec4u, PIECES * TILE_ROWS>;
var<workgroup> input_tile: array<vec4u, PIECES * TILE_TOKENS>;

// Neighbouring invocations get neighbouring results, and a gate stays with its up.
fn tile_row(across: u32, row: u32) -> u32 {
    return (row / ROWS_A_RESULT * ACROSS + across) * ROWS_A_RESULT + row % ROWS_A_RESULT;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    // Tokens vary fastest, so that workgroups which run together read the same weights.
    multiply(workgroup.y, workgroup.x, own);
}

// for each section

fn multiply(row_tile: u32, token_tile: u32, own: u32) {
    let section = p.sections[SECTION];
    let tokens = tokens_of(token_tile);
    if is_idle(section, tokens, row_tile) {
        return;
    }
    let first_row = row_tile * TILE_ROWS;
    let across = own % ACROSS;
    let down = own / ACROSS;
    let groups = groups_a_row();
    let loaded_row = min(origin_of(section, tokens) + first_row + tile_row(across, down), section.rows - 1u);
    // The last invocations load tokens while the first load rows.
    let token_slot = own - (WORKGROUP - TILE_TOKENS);
    let loaded_token = input_row(tokens, token_slot);

    var sums: array<f32, TOKENS * ROWS>;
    var squares = 0.0;
    for (var group = 0u; group < groups; group++) {
        if INTEGER { // static
            if own < TILE_ROWS {
                let packed = load_group(loaded_row * groups + group);
                weight_tile[own] = packed.quants[0];
                weight_tile[TILE_ROWS + own] = packed.quants[1];
                weight_tile[2u * TILE_ROWS + own] = bitcast<vec4u>(vec4f(packed.scales, packed.offsets));
            }
            if token_slot < TILE_TOKENS {
                let rounded = load_rounded(loaded_token, group, &squares);
                input_tile[token_slot] = rounded.quants[0];
                input_tile[TILE_TOKENS + token_slot] = rounded.quants[1];
                input_tile[2u * TILE_TOKENS + token_slot] = bitcast<vec4u>(rounded.factors.xyzz);
            }
            workgroupBarrier();
            var inputs: array<Rounded, TOKENS>;
            for (var token = 0u; token < TOKENS; token++) { // unroll
                let at = token * DOWN + down;
                let factors = bitcast<vec4f>(input_tile[2u * TILE_TOKENS + at]);
                inputs[token] = Rounded(array(input_tile[at], input_tile[TILE_TOKENS + at]), factors.xyz);
            }
            for (var row = 0u; row < ROWS; row++) { // unroll
                let at = row * ACROSS + across;
                let quants = array(weight_tile[at], weight_tile[TILE_ROWS + at]);
                let factors = bitcast<vec4f>(weight_tile[2u * TILE_ROWS + at]);
                for (var token = 0u; token < TOKENS; token++) { // unroll
                    sums[token * ROWS + row] = rounded_dot_add(quants, factors, inputs[token], sums[token * ROWS + row]);
                }
            }
        }
        if HALF { // static
            var values: array<vec4f, 8>;
            if own < TILE_ROWS {
                let packed = load_group(loaded_row * groups + group);
                for (var quad = 0u; quad < 8u; quad++) { // unroll
                    values[quad] = weights_of(packed, quad);
                }
                let halves = to_halves(values);
                weight_tile[own].x = bitcast<u32>(halves.scale);
                for (var eight = 0u; eight < 4u; eight++) { // unroll
                    weight_halves[eight * TILE_ROWS + own] = array(halves.quads[2u * eight], halves.quads[2u * eight + 1u]);
                }
            }
            if token_slot < TILE_TOKENS {
                for (var quad = 0u; quad < 8u; quad++) { // unroll
                    values[quad] = load_input(loaded_token, 8u * group + quad, &squares);
                }
                let halves = to_halves(values);
                input_tile[token_slot].x = bitcast<u32>(halves.scale);
                for (var eight = 0u; eight < 4u; eight++) { // unroll
                    input_halves[eight * TILE_TOKENS + token_slot] = array(halves.quads[2u * eight], halves.quads[2u * eight + 1u]);
                }
            }
            workgroupBarrier();
            var pairs: array<vec2h, TOKENS * ROWS>;
            for (var index = 0u; index < PRODUCTS; index++) { // unroll
                pairs[index] = vec2h();
            }
            for (var eight = 0u; eight < 4u; eight++) {
                var eights: array<array<vec4h, 2>, ROWS>;
                for (var row = 0u; row < ROWS; row++) { // unroll
                    eights[row] = weight_halves[eight * TILE_ROWS + row * ACROSS + across];
                }
                for (var token = 0u; token < TOKENS; token++) { // unroll
                    let inputs = input_halves[eight * TILE_TOKENS + token * DOWN + down];
                    for (var row = 0u; row < ROWS; row++) { // unroll
                        pairs[token * ROWS + row] = halves_dot_add(eights[row], inputs, pairs[token * ROWS + row]);
                    }
                }
            }
            for (var token = 0u; token < TOKENS; token++) { // unroll
                let scale = bitcast<f32>(input_tile[token * DOWN + down].x);
                for (var row = 0u; row < ROWS; row++) { // unroll
                    let pair = pairs[token * ROWS + row];
                    let scaled = f32(pair.x + pair.y) * bitcast<f32>(weight_tile[row * ACROSS + across].x);
                    sums[token * ROWS + row] = fma(scaled, scale, sums[token * ROWS + row]);
                }
            }
        }
        if FLOAT { // static
            if own < TILE_ROWS {
                let packed = load_group(loaded_row * groups + group);
                for (var quad = 0u; quad < 8u; quad++) { // unroll
                    weight_tile[quad * TILE_ROWS + own] = bitcast<vec4u>(weights_of(packed, quad));
                }
            }
            if token_slot < TILE_TOKENS {
                for (var quad = 0u; quad < 8u; quad++) { // unroll
                    let inputs = load_input(loaded_token, 8u * group + quad, &squares);
                    input_tile[quad * TILE_TOKENS + token_slot] = bitcast<vec4u>(inputs);
                }
            }
            workgroupBarrier();
            for (var quad = 0u; quad < 8u; quad++) {
                var fours: array<vec4f, ROWS>;
                for (var row = 0u; row < ROWS; row++) { // unroll
                    fours[row] = bitcast<vec4f>(weight_tile[quad * TILE_ROWS + row * ACROSS + across]);
                }
                for (var token = 0u; token < TOKENS; token++) { // unroll
                    let inputs = bitcast<vec4f>(input_tile[quad * TILE_TOKENS + token * DOWN + down]);
                    for (var row = 0u; row < ROWS; row++) { // unroll
                        sums[token * ROWS + row] = dot_add(fours[row], inputs, sums[token * ROWS + row]);
                    }
                }
            }
        }
        workgroupBarrier();
    }

    if NORM {
        if token_slot < TILE_TOKENS {
            input_tile[token_slot].x = bitcast<u32>(squares);
        }
        workgroupBarrier();
    }
    for (var token = 0u; token < TOKENS; token++) { // unroll
        if NORM {
            squares = bitcast<f32>(input_tile[token * DOWN + down].x);
        }
        for (var result = 0u; result < RESULTS; result++) { // unroll
            let pair = vec2f(
                sums[token * ROWS + result * ROWS_A_RESULT],
                sums[token * ROWS + (result + 1u) * ROWS_A_RESULT - 1u],
            );
            let row = first_row + tile_row(across, result * ROWS_A_RESULT);
            store_result(section, tokens, token * DOWN + down, row, pair, squares);
        }
    }
}
