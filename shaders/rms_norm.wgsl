// A workgroup normalizes one run of `p.size` values.
{% include "parts/step.wgsl" %}

struct Parameters {
    size: u32,
    // How many runs share the weight between them.
    runs: u32,
    epsilon: f32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.residual }}) var<storage, read> residual: array<f32>;
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const RESIDUAL = {{ RESIDUAL | lower }};
const WORKGROUP = 64u;

var<workgroup> squares: array<f32, WORKGROUP>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let start = workgroup.y * stride_of(p.width) + workgroup.x * p.size;
    var sum = 0.0;
    for (var column = own; column < p.size; column += WORKGROUP) {
        sum += input[start + column] * input[start + column];
    }
    squares[own] = sum;
    workgroupBarrier();
    sum = 0.0;
    for (var other = 0u; other < WORKGROUP; other++) {
        sum += squares[other];
    }
    let factor = inverseSqrt(sum / f32(p.size) + p.epsilon);
    for (var column = own; column < p.size; column += WORKGROUP) {
        var result = input[start + column] * factor * vectors[workgroup.x % p.runs * p.size + column];
        if RESIDUAL {
            result += residual[start + column];
        }
        output[start + column] = result;
    }
}
