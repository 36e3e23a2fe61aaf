// Writes out rotated heads, where no other kernel could take the rotation over.

fn operand_value(operand: u32, index: u32) -> f32 {
    return input[index];
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < p.width {
        let value = head_value(p.heads, id.y, id.x / HEAD_SIZE, id.x % HEAD_SIZE);
        output[id.y * stride_of(p.width) + id.x] = value * head_factor(p.heads, id.y, id.x / HEAD_SIZE);
    }
}
