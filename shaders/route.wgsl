// A workgroup chooses one token's experts. Ranks come from the logits' bits, so they are valid even for NaN.
{% include "parts/step.wgsl" %}
{% include "parts/keys.wgsl" %}

struct Parameters {
    experts: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<u32>;
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<u32>;

const CHOICES = {{ CHOICES }}u;
const AMONG_CHOSEN = {{ AMONG_CHOSEN | lower }};
const WORKGROUP = 64u;

var<workgroup> chosen: array<u32, CHOICES>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let start = workgroup.y * stride_of(p.experts);
    for (var expert = own; expert < p.experts; expert += WORKGROUP) {
        let key = key_of(input[start + expert]);
        var rank = 0u;
        for (var other = 0u; other < p.experts; other++) {
            let other_key = key_of(input[start + other]);
            rank += u32(other_key > key || (other_key == key && other < expert));
        }
        if rank < CHOICES {
            chosen[rank] = expert;
        }
    }
    workgroupBarrier();

    let best = input[start + chosen[0]];
    for (var choice = own; choice < CHOICES; choice += WORKGROUP) {
        var total = 0.0;
        for (var other = 0u; other < select(p.experts, CHOICES, AMONG_CHOSEN); other++) {
            let expert = select(other, chosen[min(other, CHOICES - 1u)], AMONG_CHOSEN);
            total += exp(bitcast<f32>(input[start + expert]) - bitcast<f32>(best));
        }
        let expert = chosen[choice];
        let weight = exp(bitcast<f32>(input[start + expert]) - bitcast<f32>(best)) / total * vectors[expert];
        let at = workgroup.y * stride_of(p.width) + choice;
        output[at] = bitcast<u32>(f32(expert));
        output[at + CHOICES] = select(bitcast<u32>(weight), NAN, key_of(best) == NOT_FINITE);
    }
}
