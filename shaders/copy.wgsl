// Copies a range of columns: of every row, or with `OUTPUTS` of the batch's output rows.
{% include "parts/step.wgsl" %}

struct Parameters {
    input_width: u32,
    start: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const OUTPUTS = {{ OUTPUTS | lower }};

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    var row = id.y;
    if OUTPUTS {
        row = output_row(row);
    }
    output[id.y * stride_of(p.width) + id.x] = input[row * stride_of(p.input_width) + p.start + id.x];
}
