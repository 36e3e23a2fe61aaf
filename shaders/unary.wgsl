// Multiplies by `p.factor`, or with `SOFT_CAP` limits smoothly to it, or with `CLAMP` sharply to a range, or applies an
// activation.
{% include "parts/step.wgsl" %}
{% include "parts/scalars.wgsl" %}
{% include "parts/activation.wgsl" %}

struct Parameters {
    alpha: f32,
    limit: f32,
    factor: f32,
    least: f32,
    most: f32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const SOFT_CAP = {{ SOFT_CAP | lower }};
const CLAMP = {{ CLAMP | lower }};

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

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    let index = id.y * stride_of(p.width) + id.x;
    var value = input[index];
    if SOFT_CAP {
        value = precise_tanh(value / p.factor);
    }
    if CLAMP {
        value = -at_most(-at_most(value, p.most), -p.least);
    }
    if ACTIVATION != 0u {
        value = glu(value, 1.0);
    }
    output[index] = p.factor * value;
}
