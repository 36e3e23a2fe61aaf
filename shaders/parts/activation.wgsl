// Gated activations. `ACTIVATION` picks one.

const SILU = 1u;

// The exponent is never positive, so nothing overflows.
fn sigmoid(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

fn glu(gate: f32, up: f32) -> f32 {
    return gate * sigmoid(gate) * up;
}
