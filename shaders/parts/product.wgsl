// The fused steps around a matrix product, for both of its kernels.
//
// A norm's weight multiplies the input as it is loaded, and its root mean square divides the result. With an
// activation, a shard's rows alternate between gate and up. `vectors` holds the norm's weight, then the bias.

const ROWS_A_RESULT = select(1u, 2u, ACTIVATION != 0u);

// With experts, each of a token's choices counts as a token here.
fn token_count() -> u32 {
    return batch.rows[p.symbol] * p.choices;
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

// Finishes the sum for `row` of the shard, and with an activation the one for the next row.
fn store_result(token: u32, row: u32, sums: vec2f, squares: f32) {
    if token >= token_count() || row >= p.rows {
        return;
    }
    var results = sums;
    if NORM {
        results *= inverseSqrt(squares / f32(p.columns) + p.epsilon);
    }
    if BIAS {
        let at = p.bias_start + p.first_row + row;
        results += vec2f(vectors[at / 4u][at % 4u], vectors[at / 4u][(at % 4u) | 1u]);
    }
    var result = results.x;
    if ACTIVATION != 0u {
        result = glu(results.x, results.y);
    }
    let index = token * stride_of(p.width) + (p.first_row + row) % p.expert_rows / ROWS_A_RESULT;
    if RESIDUAL {
        result += residual[index];
    }
    output[index] = result;
}
