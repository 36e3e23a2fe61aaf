// Decodes the rows of the tokens that fall in this shard of an embedding table.

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let groups = (p.width + 31u) / 32u;
    let row = token_id(id.y) - p.first_row;
    if id.x >= groups || row >= p.rows {
        return;
    }
    let packed = load_group(row * groups + id.x);
    let quads = stride_of(p.width) / 4u;
    for (var quad = 0u; quad < 8u; quad++) { // unroll
        if 8u * id.x + quad < quads {
            output[id.y * quads + 8u * id.x + quad] = weights_of(packed, quad);
        }
    }
}
