// Copies a range of columns: of every row, or with `OUTPUTS` of the batch's output rows.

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
