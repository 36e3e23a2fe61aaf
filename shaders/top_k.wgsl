// Finds the `K` largest values of a row by radix selection, with the log of the sum of their exponentials.
//
// It runs twice. First each workgroup takes `ITEMS * WORKGROUP` values and writes a summary: its largest
// key, its sum of exponentials, then `K` entries. Then, as `FINAL`, one workgroup takes all the summaries.
{% include "parts/step.wgsl" %}
{% include "parts/keys.wgsl" %}

struct Parameters {
    width: u32,
    summaries: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<u32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<u32>;

const FINAL = {{ FINAL | lower }};
const K = {{ K }}u;
const ITEMS = {{ ITEMS }}u;
const WORKGROUP = 256u;
const SUMMARY = 2u + 2u * K;

var<workgroup> counts: array<atomic<u32>, 16>;
// The digit that was chosen, and how many entries are still wanted from it: 0 for all.
var<workgroup> choice: vec2u;
var<workgroup> largest: atomic<u32>;
var<workgroup> found: atomic<u32>;
var<workgroup> best: array<vec2u, K>;
var<workgroup> sums: array<f32, WORKGROUP>;

// An entry is a key and its inverted index, so that no two are equal and the lower index is the greater.
fn load_entry(row: u32, index: u32) -> vec2u {
    if FINAL {
        if index < p.summaries * K {
            let at = (row * p.summaries + index / K) * SUMMARY + 2u + 2u * (index % K);
            return vec2u(input[at], input[at + 1u]);
        }
        return vec2u(0u, index);
    }
    if index < p.width {
        return vec2u(key_of(input[row * stride_of(p.width) + index]), ~index);
    }
    return vec2u(0u, ~index);
}

fn at_least(entry: vec2u, bar: vec2u) -> bool {
    return entry.x > bar.x || (entry.x == bar.x && entry.y >= bar.y);
}

fn choose_digit(wanted: u32) -> vec2u {
    var result = vec2u();
    var above = 0u;
    for (var step = 0u; step < 16u; step++) {
        let count = atomicExchange(&counts[15u - step], 0u);
        if above < wanted {
            result = vec2u(15u - step, select(wanted - above, 0u, above + count == wanted));
        }
        above += count;
    }
    return result;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    if own < 16u {
        atomicStore(&counts[own], 0u);
        atomicStore(&largest, 0u);
        atomicStore(&found, 0u);
    }
    workgroupBarrier();
    var entries: array<vec2u, ITEMS>;
    var own_largest = 0u;
    for (var item = 0u; item < ITEMS; item++) {
        entries[item] = load_entry(workgroup.y, (workgroup.x * ITEMS + item) * WORKGROUP + own);
        own_largest = max(own_largest, entries[item].x);
    }
    atomicMax(&largest, own_largest);

    // Fixes the bar four bits at a time, until exactly `K` entries reach it.
    var bar = vec2u();
    var fixed = vec2u();
    var wanted = K;
    for (var place = 0u; wanted > 0u && place < 16u; place++) {
        let shift = 28u - place % 8u * 4u;
        for (var item = 0u; item < ITEMS; item++) {
            if all((entries[item] & fixed) == bar) {
                atomicAdd(&counts[(select(entries[item].y, entries[item].x, place < 8u) >> shift) & 15u], 1u);
            }
        }
        workgroupBarrier();
        if own == 0u {
            choice = choose_digit(wanted);
        }
        let chosen = workgroupUniformLoad(&choice);
        let word = select(vec2u(0u, 1u << shift), vec2u(1u << shift, 0u), place < 8u);
        bar |= word * chosen.x;
        fixed |= word * 15u;
        wanted = chosen.y;
    }

    let peak = atomicLoad(&largest);
    var sum = 0.0;
    for (var item = 0u; item < ITEMS; item++) {
        if at_least(entries[item], bar) {
            best[atomicAdd(&found, 1u)] = entries[item];
        }
        if !FINAL && entries[item].x != 0u {
            sum += exp(float_of(entries[item].x) - float_of(peak));
        }
    }
    if FINAL {
        for (var summary = own; summary < p.summaries; summary += WORKGROUP) {
            let at = (workgroup.y * p.summaries + summary) * SUMMARY;
            sum += bitcast<f32>(input[at + 1u]) * exp(float_of(input[at]) - float_of(peak));
        }
    }
    sums[own] = sum;
    workgroupBarrier();
    store(workgroup.xy, own, peak);
}

fn store(workgroup: vec2u, own: u32, peak: u32) {
    let start = select((workgroup.y * p.summaries + workgroup.x) * SUMMARY, workgroup.y * stride_of(1u + 2u * K), FINAL);
    if own == 0u {
        var total = 0.0;
        for (var other = 0u; other < WORKGROUP; other++) {
            total += sums[other];
        }
        if FINAL {
            output[start] = select(bitcast<u32>(float_of(peak) + log(total)), NAN, peak == NOT_FINITE);
        } else {
            output[start] = peak;
            output[start + 1u] = bitcast<u32>(total);
        }
    }
    if own >= K {
        return;
    }
    let entry = best[own];
    if FINAL {
        var rank = 0u;
        for (var other = 0u; other < K; other++) {
            rank += u32(!at_least(entry, best[other]));
        }
        output[start + 1u + rank] = bits_of(entry.x);
        output[start + 1u + K + rank] = bitcast<u32>(f32(~entry.y));
    } else {
        output[start + 2u + 2u * own] = entry.x;
        output[start + 3u + 2u * own] = entry.y;
    }
}
