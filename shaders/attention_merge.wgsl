// Merges the splits of attention.wgsl into one column of the output.

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let head = id.x / HEAD_SIZE;
    let column = id.x % HEAD_SIZE;
    if head >= p.heads {
        return;
    }
    let splits = division(p.group).splits;
    var largest = f32(LOWEST);
    for (var split = 0u; split < splits; split++) {
        largest = max(largest, partials[partial_index(split, id.y, head)]);
    }
    var merged = vec2f();
    for (var split = 0u; split < splits; split++) {
        let partial = partial_index(split, id.y, head);
        merged += vec2f(partials[partial + 1u], partials[partial + 2u + column]) * exp(partials[partial] - largest);
    }
    output[output_index(id.y, head) + column] = merged.y / merged.x;
}
