// Merges the splits of attention. A workgroup takes 32 columns of one head, and its lanes take the splits in turn.
{% include "parts/step.wgsl" %}
{% include "parts/partials.wgsl" %}

struct Parameters {
    group: u32,
    first_query_head: u32,
    heads: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;

const VALUE_SIZE = {{ VALUE_SIZE }}u;
const LANES = {{ LANES }}u;

var<workgroup> merged: array<array<vec3f, 32>, LANES>;

fn merge(a: vec3f, b: vec3f) -> vec3f {
    let largest = max(a.x, b.x);
    return vec3f(largest, a.yz * exp(a.x - largest) + b.yz * exp(b.x - largest));
}

@compute @workgroup_size(32, LANES)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_id) own: vec3u) {
    let column = 32u * workgroup.x + own.x;
    let row = workgroup.y;
    let head = workgroup.z;
    var partial = vec3f(LOWEST, 0.0, 0.0);
    for (var split = own.y; split < division(p.group).splits; split += LANES) {
        let at = partial_index(split, row, head);
        partial = merge(partial, vec3f(partials[at], partials[at + 1u], partials[at + 2u + min(column, VALUE_SIZE - 1u)]));
    }
    merged[own.y][own.x] = partial;
    workgroupBarrier();
    if own.y == 0u && column < VALUE_SIZE {
        for (var lane = 1u; lane < LANES; lane++) {
            partial = merge(partial, merged[lane][own.x]);
        }
        output[output_index(row, head) + column] = partial.z / partial.y;
    }
}
