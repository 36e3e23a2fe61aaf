// The fused steps around a matrix product, for all of its kernels.
//
// A norm's weight multiplies the input as it is loaded, and its root mean square divides the result. With an
// activation, a shard's rows alternate between gate and up. `vectors` holds the norm's weight, then the bias.

const ROWS_A_RESULT = select(1u, 2u, ACTIVATION != 0u);

// A workgroup's tokens. With experts, each of a token's choices counts as a token here.
struct Tokens {
    // With `GROUPED`, where `route` lists them: it then holds the tiles of expert_sort.wgsl.
    first: u32,
    count: u32,
    expert: u32,
}

fn tokens_of(tile: u32) -> Tokens {
    if GROUPED {
        let at = 1u + tile * (2u + TILE_TOKENS);
        return Tokens(at + 2u, select(0u, u32(route[at + 1u]), tile < u32(route[0])), u32(route[at]));
    }
    let first = tile * TILE_TOKENS;
    var expert = 0u;
    if EXPERTS {
        expert = u32(route[first / p.choices * stride_of(2u * p.choices) + first % p.choices]);
    }
    return Tokens(first, min(TILE_TOKENS, batch.rows[p.symbol] * p.choices - first), expert);
}

// Slots beyond the last token repeat it.
fn token_in(tokens: Tokens, slot: u32) -> u32 {
    let at = tokens.first + min(slot, tokens.count - 1u);
    if GROUPED {
        return u32(route[at]);
    }
    return at;
}

fn input_row(tokens: Tokens, slot: u32) -> u32 {
    return token_in(tokens, slot) / select(1u, p.choices_an_input, EXPERTS);
}

// Where in the section the tokens' rows start. For an expert that starts in an earlier shard, it wraps around.
fn origin_of(section: Section, tokens: Tokens) -> u32 {
    return select(0u, tokens.expert * p.expert_rows - section.first_row, EXPERTS);
}

// Whether a workgroup has no tokens, or its expert's rows lie in another shard.
fn is_idle(section: Section, tokens: Tokens, row_tile: u32) -> bool {
    let last_row = origin_of(section, tokens) + (row_tile + 1u) * TILE_ROWS - 1u;
    return EXPERTS && (tokens.count == 0u || last_row >= section.rows + TILE_ROWS - 1u);
}

fn groups_a_row() -> u32 {
    return (p.columns + 31u) / 32u;
}

// Four of a token's inputs. Adds their squares to `squares`.
fn load_input(token: u32, quad: u32, squares: ptr<function, f32>) -> vec4f {
    let quads = stride_of(p.columns) / 4u;
    var values: vec4f;
    if RAGGED {
        values = input[token * quads + min(quad, quads - 1u)];
        values = select(vec4f(), values, 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(p.columns));
    } else {
        values = input[token * quads + quad];
    }
    if NORM {
        *squares += dot(values, values);
        values *= vectors[quad];
    }
    return values;
}

fn dot_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// Finishes the sum for a row, counted from the origin, and with an activation the one for the next row.
fn store_result(section: Section, tokens: Tokens, slot: u32, own_row: u32, sums: vec2f, squares: f32) {
    let row = origin_of(section, tokens) + own_row;
    if slot >= tokens.count || own_row >= p.expert_rows || row >= section.rows {
        return;
    }
    var results = sums;
    if NORM {
        results *= inverseSqrt(squares / f32(p.columns) + p.epsilon);
    }
    if BIAS {
        let at = p.bias_start + section.first_row + row;
        results += vec2f(vectors[at / 4u][at % 4u], vectors[at / 4u][(at % 4u) | 1u]);
    }
    var result = results.x;
    if ACTIVATION != 0u {
        result = glu(results.x, results.y);
    }
    let index = token_in(tokens, slot) * stride_of(p.width) + (section.first_row + row) % p.expert_rows / ROWS_A_RESULT;
    if RESIDUAL {
        result += residual[index];
    }
    output[index] = result;
}
