// Writes out rotated heads, where no other kernel could take the rotation over.
{% include "parts/step.wgsl" %}
{% include "parts/heads.wgsl" %}

struct Parameters {
    heads: Heads,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

fn operand_value(operand: u32, index: u32) -> f32 {
    return input[index];
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < p.width {
        let value = head_value(p.heads, id.y, id.x / HEAD_SIZE, id.x % HEAD_SIZE);
        let factor = head_factor(p.heads, head_squares(p.heads, id.y, id.x / HEAD_SIZE, 0u, 1u));
        output[id.y * stride_of(p.width) + id.x] = value * factor;
    }
}
