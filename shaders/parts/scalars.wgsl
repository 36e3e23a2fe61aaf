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

fn dot_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
