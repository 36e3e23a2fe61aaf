// Sums the rows of a token's experts by their weights.

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    var sum = 0.0;
    for (var choice = 0u; choice < p.choices; choice++) {
        let weight = route[id.y * stride_of(2u * p.choices) + p.choices + choice];
        sum += weight * input[(id.y * p.choices + choice) * stride_of(p.width) + id.x];
    }
    output[id.y * stride_of(p.width) + id.x] = sum;
}
