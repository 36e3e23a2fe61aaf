// Multiplies by `p.factor`, or with `SOFT_CAP` limits smoothly to it, or with `CLAMP` sharply to a range, or takes a
// `SIGNED_ROOT`, or applies an activation.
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
const SIGNED_ROOT = {{ SIGNED_ROOT | lower }};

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
    if SIGNED_ROOT {
        value = sign(value) * sqrt(-at_most(-abs(value), -1e-6));
    }
    if ACTIVATION != 0u {
        value = glu(value, 1.0);
    }
    output[index] = p.factor * value;
}
