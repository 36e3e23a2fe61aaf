// Adds two values, or with an activation gates the right one by the left.
{% include "parts/step.wgsl" %}
{% include "parts/scalars.wgsl" %}
{% include "parts/activation.wgsl" %}

struct Parameters {
    alpha: f32,
    limit: f32,
    left_width: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.left }}) var<storage, read> left: array<f32>;
@group(0) @binding({{ slot.right }}) var<storage, read> right: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    let index = id.y * stride_of(p.width) + id.x;
    if ACTIVATION != 0u {
        output[index] = glu(left[id.y * stride_of(p.left_width) + id.x / (p.width / p.left_width)], right[index]);
    } else {
        output[index] = left[index] + right[index];
    }
}
