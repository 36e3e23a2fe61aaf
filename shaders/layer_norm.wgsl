// A workgroup normalizes one row. The variance is summed after the mean is taken out, so a large mean costs nothing.
{% include "parts/step.wgsl" %}

struct Parameters {
    epsilon: f32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
// The weight, then the bias.
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const WORKGROUP = 64u;

var<workgroup> sums: array<f32, WORKGROUP>;

// The mean of a row, from each invocation's sum.
fn mean_of(own_sum: f32, own: u32) -> f32 {
    sums[own] = own_sum;
    workgroupBarrier();
    var sum = 0.0;
    for (var other = 0u; other < WORKGROUP; other++) {
        sum += sums[other];
    }
    workgroupBarrier();
    return sum / f32(p.width);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let start = workgroup.y * stride_of(p.width);
    var sum = 0.0;
    for (var column = own; column < p.width; column += WORKGROUP) {
        sum += input[start + column];
    }
    let mean = mean_of(sum, own);
    var squares = 0.0;
    for (var column = own; column < p.width; column += WORKGROUP) {
        let centered = input[start + column] - mean;
        squares += centered * centered;
    }
    let factor = inverseSqrt(mean_of(squares, own) + p.epsilon);
    for (var column = own; column < p.width; column += WORKGROUP) {
        output[start + column] = (input[start + column] - mean) * factor * vectors[column] + vectors[p.width + column];
    }
}
