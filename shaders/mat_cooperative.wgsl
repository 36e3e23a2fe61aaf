// A matrix product for prompts on cooperative matrices: f16 factors, f32 sums.
//
// A workgroup takes 64 rows by 64 tokens, 32 columns at a time. Four subgroups each multiply a quarter of that,
// as `PIECES` by `PIECES` matrices of `SIDE` by `SIDE`; any further subgroups only help to load. Each token is
// scaled to the top of f16's range by its largest input, which a first pass finds.

const TILE_ROWS = 64u;
const TILE_TOKENS = 64u;
// Wider than 32 columns, so that a matrix's rows fall into different banks.
const STRIDE = 40u;
const SCALED_PEAK = 16384.0;
const PARTS_A_TOKEN = 4u;
const AREA = SIDE * SIDE;

var<workgroup> weight_tile: array<f16, TILE_ROWS * STRIDE>;
var<workgroup> input_tile: array<f16, TILE_TOKENS * STRIDE>;
// First a peak and a sum of squares for each part of each token; at the end, a matrix for each subgroup.
var<workgroup> staged: array<f32, max(2u * PARTS_A_TOKEN * TILE_TOKENS, 4u * AREA)>;
// For each token: its row of the input, its scale, that scale's inverse, and its sum of squares.
var<workgroup> token_rows: array<u32, TILE_TOKENS>;
var<workgroup> token_factors: array<vec3f, TILE_TOKENS>;

var<private> own_subgroup: u32;
var<private> sums: array<Sums, PIECES * PIECES>;

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(local_invocation_index) own: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    own_subgroup = subgroup;
    multiply(workgroup.y, workgroup.x, own);
}

fn measure_tokens(tokens: Tokens, own: u32) {
    for (var part = own; part < PARTS_A_TOKEN * TILE_TOKENS; part += WORKGROUP) {
        let row = input_row(tokens, part / PARTS_A_TOKEN);
        var bits = vec4u(SMALLEST_PEAK);
        var squares = 0.0;
        for (var quad = part % PARTS_A_TOKEN; quad < 8u * groups_a_row(); quad += PARTS_A_TOKEN) {
            bits = higher_peaks(bits, load_input(row, quad, &squares));
        }
        staged[2u * part] = peak_of(bits);
        staged[2u * part + 1u] = squares;
    }
    workgroupBarrier();
    for (var token = own; token < TILE_TOKENS; token += WORKGROUP) {
        var peaks: vec4f;
        var squares = 0.0;
        for (var part = 0u; part < 4u; part++) { // unroll
            peaks[part] = staged[2u * (PARTS_A_TOKEN * token + part)];
            squares += staged[2u * (PARTS_A_TOKEN * token + part) + 1u];
        }
        let peak = peak_of(bitcast<vec4u>(peaks));
        token_rows[token] = input_row(tokens, token);
        token_factors[token] = vec3f(peak / SCALED_PEAK, SCALED_PEAK / peak, squares);
    }
    workgroupBarrier();
}

fn load_inputs(group: u32, own: u32) {
    var unused = 0.0;
    for (var piece = own; piece < 8u * TILE_TOKENS; piece += WORKGROUP) {
        let token = piece / 8u;
        let four = vec4h(load_input(token_rows[token], 8u * group + piece % 8u, &unused) * token_factors[token].y);
        for (var lane = 0u; lane < 4u; lane++) { // unroll
            input_tile[token * STRIDE + 4u * (piece % 8u) + lane] = four[lane];
        }
    }
}

// The first token and the first row of a subgroup's quarter.
fn corner_of(subgroup: u32) -> vec2u {
    return 32u * vec2u(subgroup / 2u, subgroup % 2u);
}

fn multiply_tiles() {
    let corner = corner_of(own_subgroup);
    for (var step = 0u; step < PIECES; step++) {
        for (var down = 0u; down < PIECES; down++) { // unroll
            let inputs = coopLoadT<Inputs>(&input_tile[(corner.x + down * SIDE) * STRIDE + step * SIDE], STRIDE);
            for (var across = 0u; across < PIECES; across++) { // unroll
                let rows = coopLoad<Weights>(&weight_tile[(corner.y + across * SIDE) * STRIDE + step * SIDE], STRIDE);
                sums[down * PIECES + across] = coopMultiplyAdd(inputs, rows, sums[down * PIECES + across]);
            }
        }
    }
}

fn stage(piece: u32) {
    // Indexing by a variable would move `sums` out of registers.
    for (var down = 0u; down < PIECES; down++) { // unroll
        for (var across = 0u; across < PIECES; across++) { // unroll
            if piece == down * PIECES + across {
                stage_matrix(sums[down * PIECES + across]);
            }
        }
    }
}

// A function of its own, because naga takes any branch around a cooperative operation for a divergent one.
fn stage_matrix(matrix: Sums) {
    coopStoreT(matrix, &staged[own_subgroup * AREA], SIDE);
}

// Stores what the four subgroups staged, each the matrix at `offset` in its quarter.
fn store_staged(section: Section, tokens: Tokens, first_row: u32, offset: vec2u, own: u32) {
    workgroupBarrier();
    for (var at = own * ROWS_A_RESULT; at < 4u * AREA; at += WORKGROUP * ROWS_A_RESULT) {
        let place = corner_of(at / AREA) + offset + vec2u(at % AREA / SIDE, at % SIDE);
        let factors = token_factors[place.x];
        let pair = vec2f(staged[at], staged[at + ROWS_A_RESULT - 1u]) * factors.x;
        store_result(section, tokens, place.x, first_row + place.y, pair, factors.z);
    }
    workgroupBarrier();
}

// for each section

fn multiply(row_tile: u32, token_tile: u32, own: u32) {
    let section = p.sections[SECTION];
    let tokens = tokens_of(token_tile);
    if is_idle(section, tokens, row_tile) {
        return;
    }
    measure_tokens(tokens, own);
    let first_row = row_tile * TILE_ROWS;
    let groups = groups_a_row();
    for (var group = 0u; group < groups; group++) {
        for (var row = own; row < TILE_ROWS; row += WORKGROUP) {
            let packed = load_group(min(origin_of(section, tokens) + first_row + row, section.rows - 1u) * groups + group);
            for (var quad = 0u; quad < 8u; quad++) { // unroll
                let four = vec4h(weights_of(packed, quad));
                for (var lane = 0u; lane < 4u; lane++) { // unroll
                    weight_tile[row * STRIDE + 4u * quad + lane] = four[lane];
                }
            }
        }
        load_inputs(group, own);
        workgroupBarrier();
        if own_subgroup < 4u {
            multiply_tiles();
        }
        workgroupBarrier();
    }
    for (var piece = 0u; piece < PIECES * PIECES; piece++) {
        if own_subgroup < 4u {
            stage(piece);
        }
        store_staged(section, tokens, first_row, SIDE * vec2u(piece / PIECES, piece % PIECES), own);
    }
}
