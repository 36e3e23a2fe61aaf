// Gated activations. `ACTIVATION` picks one, and 0 is none.

const ACTIVATION = {{ ACTIVATION }}u;
const GELU = 2u;
const SIGMOID = 3u;
const CLAMPED_SILU = 4u;

fn glu(gate: f32, up: f32) -> f32 {
    if ACTIVATION == GELU {
        // (1 + tanh(y)) / 2 is sigmoid(2y), and some drivers' `tanh` gives NaN for large values.
        let bounded = within(gate, 100.0);
        return gate * sigmoid(bounded * (1.5957692 + 0.07135482 * bounded * bounded)) * up;
    }
    if ACTIVATION == SIGMOID {
        return sigmoid(gate) * up;
    }
    if ACTIVATION == CLAMPED_SILU {
        let bounded = at_most(gate, p.limit);
        return bounded * sigmoid(p.alpha * bounded) * (within(up, p.limit) + 1.0);
    }
    return gate * sigmoid(gate) * up;
}
