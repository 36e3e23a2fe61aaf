// An invocation adds `p.terms` values of a row, which lie `p.step` apart.
{% include "parts/step.wgsl" %}

struct Parameters {
    terms: u32,
    step: u32,
    // Between the first terms of neighbouring sums.
    spacing: u32,
    factor: f32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    let first = id.y * stride_of(p.terms * p.width) + id.x * p.spacing;
    var sum = 0.0;
    for (var term = 0u; term < p.terms; term++) {
        sum += input[first + term * p.step];
    }
    output[id.y * stride_of(p.width) + id.x] = p.factor * sum;
}
