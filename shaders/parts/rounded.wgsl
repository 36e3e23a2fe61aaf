// Inputs rounded to 8 bits in groups of 32, for packed integer dot products with quantized weights.

struct Rounded {
    quants: array<vec4u, 2>,
    // The sum of each half, as rounded, and the scale.
    factors: vec3f,
}

fn load_rounded(token: u32, group: u32, squares: ptr<function, f32>) -> Rounded {
    var values: array<vec4f, 8>;
    var bits = vec4u(SMALLEST_PEAK);
    for (var quad = 0u; quad < 8u; quad++) { // unroll
        values[quad] = load_input(token, 8u * group + quad, squares);
        bits = higher_peaks(bits, values[quad]);
    }
    let scale = peak_of(bits) / 127.0;
    let inverse = 1.0 / scale;
    var quants: array<vec4u, 2>;
    var sums: array<vec4f, 2>;
    sums[0] = vec4f();
    sums[1] = vec4f();
    for (var quad = 0u; quad < 8u; quad++) { // unroll
        let steps = round(values[quad] * inverse);
        quants[quad / 4u][quad % 4u] = pack4xI8(vec4i(steps));
        sums[quad / 4u] += steps;
    }
    return Rounded(quants, scale * vec3f(dot(sums[0], vec4f(1.0)), dot(sums[1], vec4f(1.0)), 1.0));
}

fn dot_bytes(a: vec4u, b: vec4u) -> f32 {
    return f32(dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w));
}

// `factors` holds the weights' two scales, then their two offsets.
fn rounded_dot_add(quants: array<vec4u, 2>, factors: vec4f, inputs: Rounded, sum: f32) -> f32 {
    let scaled = fma(factors.x, dot_bytes(quants[0], inputs.quants[0]), factors.y * dot_bytes(quants[1], inputs.quants[1]));
    return fma(scaled, inputs.factors.z, fma(factors.z, inputs.factors.x, fma(factors.w, inputs.factors.y, sum)));
}
