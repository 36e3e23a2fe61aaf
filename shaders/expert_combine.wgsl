// Sums the rows of a token's experts by their weights.
{% include "parts/step.wgsl" %}

struct Parameters {
    choices: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.route }}) var<storage, read> route: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    var sum = 0.0;
    for (var choice = 0u; choice < p.choices; choice++) {
        let weight = route[id.y * stride_of(2u * p.choices) + p.choices + choice];
        sum += weight * input[(id.y * p.choices + choice) * stride_of(p.width) + id.x];
    }
    output[id.y * stride_of(p.width) + id.x] = sum;
}
