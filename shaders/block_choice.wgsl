// A workgroup lists one token's best blocks in order. It finds the least score that is chosen a byte at a time, from the
// highest. Scores are not negative, so their bits order as they do.
{% include "parts/step.wgsl" %}

struct Parameters {
    block: u32,
    count: u32,
    first_row: u32,
    most_blocks: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.scores }}) var<storage, read> scores: array<u32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const WORKGROUP = 256u;
const NONE = 16777216.0;

var<workgroup> histogram: array<atomic<u32>, 256>;
// How many of each invocation's scores are above the least, and equal to it.
var<workgroup> counts: array<vec2u, WORKGROUP>;

fn score_at(row: u32, block: u32) -> u32 {
    return scores[row * p.most_blocks + block] & 0x7fffffffu;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let row = p.first_row + workgroup.y;
    let span = span_of_row(row);
    let blocks = (span.start + row - span.first_row + 1u) / p.block;
    let start = row * stride_of(p.count);
    if blocks <= p.count {
        for (var rank = own; rank < p.count; rank += WORKGROUP) {
            output[start + rank] = select(NONE, f32(rank), rank < blocks);
        }
        return;
    }

    var least = 0u;
    // How many are still to be chosen among those that start with the known bytes of `least`.
    var wanted = p.count;
    for (var known = 0u; known < 32u; known += 8u) {
        let shift = 24u - known;
        atomicStore(&histogram[own], 0u);
        workgroupBarrier();
        for (var block = own; block < blocks; block += WORKGROUP) {
            let high = (score_at(workgroup.y, block) ^ least) >> shift;
            if high < 256u {
                atomicAdd(&histogram[high], 1u);
            }
        }
        workgroupBarrier();
        var byte = 255u;
        for (; byte > 0u && atomicLoad(&histogram[byte]) < wanted; byte--) {
            wanted -= atomicLoad(&histogram[byte]);
        }
        least |= byte << shift;
        workgroupBarrier();
    }

    let run = (blocks + WORKGROUP - 1u) / WORKGROUP;
    let end = min((own + 1u) * run, blocks);
    var found = vec2u();
    for (var block = own * run; block < end; block++) {
        let score = score_at(workgroup.y, block);
        found += vec2u(u32(score > least), u32(score == least));
    }
    counts[own] = found;
    workgroupBarrier();
    var before = vec2u();
    for (var other = 0u; other < own; other++) {
        before += counts[other];
    }
    for (var block = own * run; block < end; block++) {
        let score = score_at(workgroup.y, block);
        if score > least || (score == least && before.y < wanted) {
            output[start + before.x + min(before.y, wanted)] = f32(block);
        }
        before += vec2u(u32(score > least), u32(score == least));
    }
}
