// The gated delta rule. A head's columns are independent, so an invocation takes one and keeps it in registers
// through all of a sequence's tokens. Its workgroup reads the same query and key.

const WORKGROUP = 64u;
const EPSILON = 1e-6;

// `log(1 + small)` alone would round a small result to nothing, which a long context adds up.
fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(0.0, x, x > 0.0) + select(log(1.0 + small), small * (1.0 - small * (0.5 - small / 3.0)), small < 0.02);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let column = workgroup.x * WORKGROUP + own;
    if column >= p.value_size {
        return;
    }
    let span = span_number(workgroup.y);
    let head = workgroup.z;
    let key_head = select(head / (p.value_heads / p.key_heads), head % p.key_heads, IN_TURN);
    let keys = p.key_heads * KEY_SIZE;
    let width = p.value_heads * p.value_size;
    let kept = (span.seat * p.value_heads + head) * KEY_SIZE * p.value_size + column;

    var entries: array<f32, KEY_SIZE>;
    if span.start > 0u {
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            entries[index] = state[kept + index * p.value_size];
        }
    }
    for (var row = span.first_row; row < span.first_row + span.rows; row++) {
        let start = row * stride_of(2u * keys + width);
        let query = start + key_head * KEY_SIZE;
        let key = query + keys;
        let gate = row * stride_of(p.value_heads) + head;
        let fading = exp(vectors[head] * softplus(decay[gate] + vectors[p.value_heads + head]));

        // Each is a dot product, then the squared length that normalizes it.
        var recalled = vec2f();
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            recalled += input[key + index] * vec2f(entries[index], input[key + index]);
        }
        let key_factor = inverseSqrt(recalled.y + EPSILON);
        let value = input[start + 2u * keys + head * p.value_size + column];
        let change = (value - recalled.x * fading * key_factor) * sigmoid(strength[gate]) * key_factor;
        var result = vec2f();
        for (var index = 0u; index < KEY_SIZE; index++) { // unroll
            entries[index] = entries[index] * fading + input[key + index] * change;
            result += input[query + index] * vec2f(entries[index], input[query + index]);
        }
        output[row * stride_of(width) + head * p.value_size + column] =
            result.x * inverseSqrt((result.y + EPSILON) * f32(KEY_SIZE));
    }
    for (var index = 0u; index < KEY_SIZE; index++) { // unroll
        state[kept + index * p.value_size] = entries[index];
    }
}
