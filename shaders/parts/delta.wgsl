// What both kernels of the gated delta rule share. A head's columns are independent, so an invocation takes one
// and keeps it in registers through all of a sequence's tokens. Its workgroup reads the same queries and keys.

const WORKGROUP = 64u;
const EPSILON = 1e-6;

// `log(1 + small)` alone would round a small result to nothing, which a long context adds up.
fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(0.0, x, x > 0.0) + select(log(1.0 + small), small * (1.0 - small * (0.5 - small / 3.0)), small < 0.02);
}

fn log_fading(row: u32, head: u32) -> f32 {
    return vectors[head] * softplus(decay[row * stride_of(p.value_heads) + head] + vectors[p.value_heads + head]);
}

fn strength_of(row: u32, head: u32) -> f32 {
    return sigmoid(strength[row * stride_of(p.value_heads) + head]);
}

// Where in `input` a value head's query, key and value start.
fn starts(row: u32, head: u32) -> vec3u {
    let key_head = select(head / (p.value_heads / p.key_heads), head % p.key_heads, IN_TURN);
    let keys = p.key_heads * KEY_SIZE;
    let offsets = vec3u(key_head * KEY_SIZE, keys + key_head * KEY_SIZE, 2u * keys + head * p.value_size);
    return row * stride_of(2u * keys + p.value_heads * p.value_size) + offsets;
}

fn output_start(row: u32, head: u32) -> u32 {
    return row * stride_of(p.value_heads * p.value_size) + head * p.value_size;
}

fn state_index(span: Span, head: u32, index: u32, column: u32) -> u32 {
    return ((span.seat * p.value_heads + head) * KEY_SIZE + index) * p.value_size + column;
}
