// The gated delta rule for prompts, in chunks of four tokens, which are the lanes of vec4s.
//
// The state is read and updated once a chunk. What a chunk's tokens do to each other follows from the dot
// products of their keys and queries, which the workgroup computes once.

var<workgroup> keys: array<vec4f, KEY_SIZE>;
var<workgroup> queries: array<vec4f, KEY_SIZE>;
// All keys with each key, all queries with each key, then each query with itself.
var<workgroup> dots: array<vec4f, 9>;

fn stage_chunk(rows: vec4u, head: u32, own: u32) {
    workgroupBarrier();
    for (var index = own; index < KEY_SIZE; index += WORKGROUP) {
        var key: vec4f;
        var query: vec4f;
        for (var token = 0u; token < 4u; token++) { // unroll
            let at = starts(rows[token], head) + index;
            query[token] = input[at.x];
            key[token] = input[at.y];
        }
        keys[index] = key;
        queries[index] = query;
    }
    workgroupBarrier();
    if own < 9u {
        var sum = vec4f();
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            let key = keys[index];
            sum += select(key, queries[index], own >= 4u) * select(vec4f(key[own % 4u]), queries[index], own == 8u);
        }
        dots[own] = sum;
    }
    workgroupBarrier();
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    const LANES = vec4u(0u, 1u, 2u, 3u);
    let active_column = workgroup.x * WORKGROUP + own < p.value_size;
    let column = min(workgroup.x * WORKGROUP + own, p.value_size - 1u);
    let span = span_number(workgroup.y);
    let head = workgroup.z;

    var entries: array<f32, KEY_SIZE>;
    if span.start > 0u {
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            entries[index] = state[state_index(span, head, index, column)];
        }
    }
    for (var first = 0u; first < span.rows; first += 4u) {
        // Past the end, the last token is read again, and neither fades nor changes the state.
        let rows = span.first_row + min(first + LANES, vec4u(span.rows - 1u));
        stage_chunk(rows, head, own);
        var logs = vec4f();
        var strengths = vec4f();
        var values: vec4f;
        for (var token = 0u; token < 4u; token++) { // unroll
            values[token] = input[starts(rows[token], head).z + column];
            if first + token < span.rows {
                logs[token] = log_fading(rows[token], head);
                strengths[token] = strength_of(rows[token], head);
            }
        }
        // How far what was written before each token has faded by each later one, itself included.
        var fadings: array<vec4f, 5>;
        for (var token = 0u; token < 5u; token++) { // unroll
            let own_logs = select(vec4f(), logs, LANES >= vec4u(token));
            fadings[token] = exp(own_logs + vec4f(0.0, own_logs.xyz) + vec4f(0.0, 0.0, own_logs.xy) + vec4f(0.0, 0.0, 0.0, own_logs.x));
        }

        var recalled = vec4f();
        var results = vec4f();
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            recalled += keys[index] * entries[index];
            results += queries[index] * entries[index];
        }
        recalled *= fadings[0];
        results *= fadings[0];
        let key_factors = inverseSqrt(vec4f(dots[0].x, dots[1].y, dots[2].z, dots[3].w) + EPSILON);
        var changes: vec4f;
        for (var token = 0u; token < 4u; token++) { // unroll
            let change = (values[token] - recalled[token] * key_factors[token]) * strengths[token] * key_factors[token];
            let lasting = select(vec4f(), change * fadings[token + 1u], LANES >= vec4u(token));
            recalled += dots[token] * lasting;
            results += dots[4u + token] * lasting;
            changes[token] = lasting.w;
        }
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            entries[index] = entries[index] * fadings[0].w + dot(keys[index], changes);
        }
        results *= inverseSqrt((dots[8] + EPSILON) * f32(KEY_SIZE));
        for (var token = 0u; token < 4u; token++) { // unroll
            if active_column && first + token < span.rows {
                output[output_start(rows[token], head) + column] = results[token];
            }
        }
    }
    if active_column {
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            state[state_index(span, head, index, column)] = entries[index];
        }
    }
}
