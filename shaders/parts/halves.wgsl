// Groups of 32 values as f16. Each is scaled to at most 1, so no sum of a group's products can overflow.

struct Halves {
    quads: array<vec4h, 8>,
    scale: f32,
}

fn to_halves(values: array<vec4f, 8>) -> Halves {
    var bits = vec4u(SMALLEST_PEAK);
    for (var quad = 0u; quad < 8u; quad++) { // unroll
        bits = higher_peaks(bits, values[quad]);
    }
    var halves: Halves;
    halves.scale = peak_of(bits);
    let inverse = 1.0 / halves.scale;
    for (var quad = 0u; quad < 8u; quad++) { // unroll
        halves.quads[quad] = vec4h(values[quad] * inverse);
    }
    return halves;
}

// Eight values for each token or row of a tile, as two vec4s.
var<workgroup> weight_halves: array<array<vec4h, 2>, 4u * TILE_ROWS>;
var<workgroup> input_halves: array<array<vec4h, 2>, 4u * TILE_TOKENS>;

// Two sums at a time, which is one instruction where f16 is packed.
fn halves_dot_add(a: array<vec4h, 2>, b: array<vec4h, 2>, sums: vec2h) -> vec2h {
    return fma(a[1].zw, b[1].zw, fma(a[1].xy, b[1].xy, fma(a[0].zw, b[0].zw, fma(a[0].xy, b[0].xy, sums))));
}
