// Adds two values, or with an activation gates the right one by the left.

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    let index = id.y * stride_of(p.width) + id.x;
    if ACTIVATION != 0u {
        output[index] = glu(left[id.y * stride_of(p.left_width) + min(id.x, p.left_width - 1u)], right[index]);
    } else {
        output[index] = left[index] + right[index];
    }
}
