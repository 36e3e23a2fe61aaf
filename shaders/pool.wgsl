// An invocation takes the mean of one column over the rows that an output pools.
{% include "parts/step.wgsl" %}

struct Parameters {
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
    let end = output_row(id.y) + 1u;
    let count = pooled_rows(id.y);
    var sum = 0.0;
    for (var row = end - count; row < end; row++) {
        sum += input[row * stride_of(p.width) + id.x];
    }
    output[id.y * stride_of(p.width) + id.x] = sum / f32(count);
}
