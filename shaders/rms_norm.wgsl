// A workgroup normalizes one run of `p.size` values.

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
        var result = input[start + column] * factor * vectors[column];
        if RESIDUAL {
            result += residual[start + column];
        }
        output[start + column] = result;
    }
}
