// Small functions that are safe for any input.

// The exponent is never positive, so nothing overflows.
fn sigmoid(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

// Unlike `min`, it lets NaN through.
fn at_most(x: f32, limit: f32) -> f32 {
    return select(x, limit, x > limit);
}

fn within(x: f32, limit: f32) -> f32 {
    return -at_most(-at_most(x, limit), limit);
}

// A Padé form for y / 8, doubled three times. Drivers' `tanh` loses precision near 0, or gives NaN far from it.
fn precise_tanh(y: f32) -> f32 {
    let eighth = within(y, 10.0) / 8.0;
    let square = eighth * eighth;
    var result = eighth * ((square + 105.0) * square + 945.0) / ((15.0 * square + 420.0) * square + 945.0);
    for (var doubling = 0u; doubling < 3u; doubling++) {
        result = 2.0 * result / (1.0 + result * result);
    }
    return result;
}

// `log(1 + small)` alone would round a small result to nothing, which a long context adds up.
fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(0.0, x, x > 0.0) + select(log(1.0 + small), small * (1.0 - small * (0.5 - small / 3.0)), small < 0.02);
}

fn dot_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
