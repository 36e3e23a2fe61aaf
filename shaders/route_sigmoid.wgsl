// A workgroup chooses one token's experts by the sigmoids of their logits plus a bias, within the best groups.
// Ranks come from bits, so they are valid even for NaN.
{% include "parts/step.wgsl" %}
{% include "parts/keys.wgsl" %}
{% include "parts/scalars.wgsl" %}

struct Parameters {
    chosen_groups: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<u32>;
// The scales, then the bias.
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<u32>;

const CHOICES = {{ CHOICES }}u;
const AMONG_CHOSEN = {{ AMONG_CHOSEN | lower }};
const EXPERTS = {{ EXPERT_COUNT }}u;
const GROUPS = {{ GROUPS }}u;
const GROUP_SIZE = EXPERTS / GROUPS;
const WORKGROUP = 64u;

var<workgroup> merits: array<u32, EXPERTS>;
var<workgroup> group_merits: array<u32, GROUPS>;
var<workgroup> chosen: array<u32, CHOICES>;

// Gives the experts of the other groups a merit below any.
fn keep_best_groups(own: u32) {
    for (var group = own; group < GROUPS; group += WORKGROUP) {
        var best = vec2u();
        for (var expert = group * GROUP_SIZE; expert < (group + 1u) * GROUP_SIZE; expert++) {
            best = vec2u(max(best.x, merits[expert]), max(best.y, min(best.x, merits[expert])));
        }
        let sum = float_of(best.x) + select(0.0, float_of(best.y), GROUP_SIZE > 1u);
        group_merits[group] = select(key_of(bitcast<u32>(sum)), NOT_FINITE, best.x == NOT_FINITE);
    }
    workgroupBarrier();
    for (var expert = own; expert < EXPERTS; expert += WORKGROUP) {
        let group = expert / GROUP_SIZE;
        var rank = 0u;
        for (var other = 0u; other < GROUPS; other++) {
            rank += u32(group_merits[other] > group_merits[group] || (group_merits[other] == group_merits[group] && other < group));
        }
        merits[expert] = select(0u, merits[expert], rank < p.chosen_groups);
    }
    workgroupBarrier();
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let start = workgroup.y * stride_of(EXPERTS);
    for (var expert = own; expert < EXPERTS; expert += WORKGROUP) {
        let logit = input[start + expert];
        let merit = sigmoid(bitcast<f32>(logit)) + vectors[EXPERTS + expert];
        merits[expert] = select(key_of(bitcast<u32>(merit)), NOT_FINITE, key_of(logit) == NOT_FINITE);
    }
    workgroupBarrier();
    if GROUPS > 1u {
        keep_best_groups(own);
    }
    for (var expert = own; expert < EXPERTS; expert += WORKGROUP) {
        let merit = merits[expert];
        var rank = 0u;
        for (var other = 0u; other < EXPERTS; other++) {
            rank += u32(merits[other] > merit || (merits[other] == merit && other < expert));
        }
        if rank < CHOICES {
            chosen[rank] = expert;
        }
    }
    workgroupBarrier();

    for (var choice = own; choice < CHOICES; choice += WORKGROUP) {
        var total = 1e-20;
        for (var other = 0u; other < CHOICES; other++) {
            total += sigmoid(bitcast<f32>(input[start + chosen[other]]));
        }
        let expert = chosen[choice];
        let weight = sigmoid(bitcast<f32>(input[start + expert])) / select(1.0, total, AMONG_CHOSEN) * vectors[expert];
        let at = workgroup.y * stride_of(p.width) + choice;
        output[at] = bitcast<u32>(f32(expert));
        output[at + CHOICES] = select(bitcast<u32>(weight), NAN, merits[chosen[0]] == NOT_FINITE);
    }
}
