// Gated activations. `ACTIVATION` picks one, and 0 is none.

const ACTIVATION = {{ ACTIVATION }}u;
const GELU = 2u;
const SIGMOID = 3u;
const CLAMPED_SILU = 4u;
const GELU_ERF = 5u;
const IDENTITY = 6u;
const RELU_SQUARED = 7u;

fn glu(gate: f32, up: f32) -> f32 {
    if ACTIVATION == IDENTITY {
        return gate * up;
    }
    if ACTIVATION == RELU_SQUARED {
        return at_most(-gate, 0.0) * at_most(-gate, 0.0) * up;
    }
    if ACTIVATION == GELU_ERF {
        // Abramowitz and Stegun's formula 26.2.17 gives the normal distribution's tail to within 1e-7.
        let size = at_most(abs(gate), 100.0);
        let t = 1.0 / (1.0 + 0.2316419 * size);
        let series = t * (0.1274148 + t * (-0.14224837 + t * (0.7107069 + t * (-0.726576 + t * 0.5307027))));
        let tail = series * exp(-0.5 * size * size);
        return gate * select(tail, 1.0 - tail, gate >= 0.0) * up;
    }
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
