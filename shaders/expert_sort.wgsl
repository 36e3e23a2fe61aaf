// Sorts a batch's choices into tiles of one expert each. A workgroup fills the tiles of one expert.
//
// The output is the number of tiles, and then for each its expert, its number of choices and `TILE_TOKENS`
// slots for them. Choices keep their order, so that every run gives the same tiles.
{% include "parts/step.wgsl" %}

struct Parameters {
    choices: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.route }}) var<storage, read> route: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const EXPERT_COUNT = {{ EXPERT_COUNT }}u;
const TILE_TOKENS = {{ TILE_TOKENS }}u;
const WORKGROUP = 128u;

var<workgroup> counts: array<atomic<u32>, EXPERT_COUNT>;
// How many choices of this expert each invocation has.
var<workgroup> found: array<u32, WORKGROUP>;

fn expert_of(choice: u32) -> u32 {
    return min(u32(route[choice / p.choices * stride_of(2u * p.choices) + choice % p.choices]), EXPERT_COUNT - 1u);
}

fn tiles_of(expert: u32) -> u32 {
    return (atomicLoad(&counts[expert]) + TILE_TOKENS - 1u) / TILE_TOKENS;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let expert = workgroup.x;
    for (var other = own; other < EXPERT_COUNT; other += WORKGROUP) {
        atomicStore(&counts[other], 0u);
    }
    workgroupBarrier();

    let total = batch.rows[0] * p.choices;
    let run = (total + WORKGROUP - 1u) / WORKGROUP;
    let end = min((own + 1u) * run, total);
    var matches = 0u;
    for (var choice = own * run; choice < end; choice++) {
        let chosen = expert_of(choice);
        atomicAdd(&counts[chosen], 1u);
        matches += u32(chosen == expert);
    }
    found[own] = matches;
    workgroupBarrier();

    var first_tile = 0u;
    for (var other = 0u; other < expert; other++) {
        first_tile += tiles_of(other);
    }
    if expert == EXPERT_COUNT - 1u && own == 0u {
        output[0] = f32(first_tile + tiles_of(expert));
    }
    var rank = 0u;
    for (var other = 0u; other < own; other++) {
        rank += found[other];
    }
    for (var choice = own * run; choice < end; choice++) {
        if expert_of(choice) == expert {
            let at = 1u + (first_tile + rank / TILE_TOKENS) * (2u + TILE_TOKENS);
            if rank % TILE_TOKENS == 0u {
                output[at] = f32(expert);
                output[at + 1u] = f32(min(TILE_TOKENS, atomicLoad(&counts[expert]) - rank));
            }
            output[at + 2u + rank % TILE_TOKENS] = f32(choice);
            rank++;
        }
    }
}
