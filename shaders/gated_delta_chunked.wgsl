// The gated delta rule for prompts, in chunks of four tokens, which are the lanes of vec4s.
//
// The state is read and updated once a chunk. What a chunk's tokens do to each other follows from the dot
// products of their keys and queries, which the workgroup computes once.
{% include "parts/delta.wgsl" %}

// With zeros after the last.
var<workgroup> keys: array<vec4f, PARTS * OWN_ENTRIES>;
var<workgroup> queries: array<vec4f, PARTS * OWN_ENTRIES>;
// All keys with each key, all queries with each key, then each query with itself.
var<workgroup> dots: array<vec4f, 9>;

fn stage_chunk(rows: vec4u, head: u32, own: u32) {
    workgroupBarrier();
    for (var index = own; index < PARTS * OWN_ENTRIES; index += WORKGROUP) {
        var key: vec4f;
        var query: vec4f;
        {% filter unroll("token", 4) %}
            let at = starts(rows[token], head) + min(index, KEY_SIZE - 1u);
            query[token] = input[at.x];
            key[token] = input[at.y];
        {% endfilter %}
        keys[index] = select(vec4f(), key, index < KEY_SIZE);
        queries[index] = select(vec4f(), query, index < KEY_SIZE);
    }
    workgroupBarrier();
    if own < 9u {
        var sum = vec4f();
        for (var index = 0u; index < KEY_SIZE; index++) {
            let key = keys[index];
            sum += select(key, queries[index], own >= 4u) * select(vec4f(keys[index][own % 4u]), queries[index], own == 8u);
        }
        dots[own] = sum;
    }
    workgroupBarrier();
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    const LANES = vec4u(0u, 1u, 2u, 3u);
    let active_column = 32u * workgroup.x + own % 32u < p.value_size;
    let column = min(32u * workgroup.x + own % 32u, p.value_size - 1u);
    let span = span_number(workgroup.y);
    let head = workgroup.z;

    var entries: array<f32, OWN_ENTRIES>;
    if span.start > 0u && active_column {
        {% filter unroll("entry", OWN_ENTRIES) %}
            if has_entry(entry, own) {
                entries[entry] = state[state_index(span.source, head, entry_index(entry, own), column)];
            }
        {% endfilter %}
    }
    for (var first = 0u; first < span.rows; first += 4u) {
        // Past the end, the last token is read again, and neither fades nor changes the state.
        let rows = span.first_row + min(first + LANES, vec4u(span.rows - 1u));
        stage_chunk(rows, head, own);
        var logs = vec4f();
        var strengths = vec4f();
        var values: vec4f;
        {% filter unroll("token", 4) %}
            values[token] = input[starts(rows[token], head).z + column];
            if first + token < span.rows {
                logs[token] = log_fading(rows[token], head);
                strengths[token] = strength_of(rows[token], head);
            }
        {% endfilter %}
        // How far what was written before each token has faded by each later one, itself included.
        var fadings: array<vec4f, 5>;
        {% filter unroll("token", 5) %}
            let own_logs = select(vec4f(), logs, LANES >= vec4u(token));
            fadings[token] = exp(own_logs + vec4f(0.0, own_logs.xyz) + vec4f(0.0, 0.0, own_logs.xy) + vec4f(0.0, 0.0, 0.0, own_logs.x));
        {% endfilter %}

        var recalled = vec4f();
        var results = vec4f();
        {% filter unroll("entry", OWN_ENTRIES) %}
            recalled += keys[entry_index(entry, own)] * entries[entry];
            results += queries[entry_index(entry, own)] * entries[entry];
        {% endfilter %}
        let whole = sum_of_parts(array(recalled, results), own);
        recalled = whole[0] * fadings[0];
        results = whole[1] * fadings[0];
        let key_factors = inverseSqrt(vec4f(dots[0].x, dots[1].y, dots[2].z, dots[3].w) + EPSILON);
        var changes: vec4f;
        {% filter unroll("token", 4) %}
            let change = (values[token] - recalled[token] * key_factors[token]) * strengths[token] * key_factors[token];
            let lasting = select(vec4f(), change * fadings[token + 1u], LANES >= vec4u(token));
            recalled += dots[token] * lasting;
            results += dots[4u + token] * lasting;
            changes[token] = lasting.w;
        {% endfilter %}
        {% filter unroll("entry", OWN_ENTRIES) %}
            entries[entry] = entries[entry] * fadings[0].w + dot(keys[entry_index(entry, own)], changes);
        {% endfilter %}
        results *= inverseSqrt((dots[8] + EPSILON) * f32(KEY_SIZE));
        {% filter unroll("token", 4) %}
            if active_column && own < 32u && first + token < span.rows {
                output[output_start(rows[token], head) + column] = results[token];
            }
        {% endfilter %}
    }
    if active_column {
        {% filter unroll("entry", OWN_ENTRIES) %}
            if has_entry(entry, own) {
                state[state_index(span.slot, head, entry_index(entry, own), column)] = entries[entry];
            }
        {% endfilter %}
    }
}
