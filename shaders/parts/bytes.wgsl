// Inputs rounded to 8 bits in groups of 32, for packed integer dot products with quantized weights.

struct Bytes {
    quants: array<vec4u, 2>,
    // The scale, then the sums of the rounded values: of the first half, of the second, and of both.
    factors: vec4f,
}

// `values` are at most 127. Adding 1.5 * 2^23 rounds them, and leaves the integers in the low bits.
fn to_bytes(values: vec4f) -> u32 {
    let bytes = bitcast<vec4u>(values + 12582912.0) & vec4u(255u);
    return bytes.x | (bytes.y << 8u) | (bytes.z << 16u) | (bytes.w << 24u);
}

fn sum_of_bytes(word: u32) -> i32 {
    return dot4I8Packed(word, 0x01010101u);
}

fn factors_of(scale: f32, first_sum: i32, second_sum: i32) -> vec4f {
    return scale * vec4f(1.0, f32(first_sum), f32(second_sum), f32(first_sum + second_sum));
}

fn dot_bytes(a: vec4u, b: vec4u, sum: i32) -> i32 {
    return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

{% for format in formats %}
// `factors` holds the weights' two scales, then their two offsets, of which signed quants have none.
fn bytes_dot_add_{{ format.name }}(quants: array<vec4u, 2>, factors: vec4f, is_signed: bool, inputs: Bytes, sum: f32) -> f32 {
    let first = dot_bytes(quants[0], inputs.quants[0], 0);
    {% if format.halves %}
    let scaled = fma(factors.x, f32(first), factors.y * f32(dot_bytes(quants[1], inputs.quants[1], 0)));
    let offset = fma(factors.z, inputs.factors.y, fma(factors.w, inputs.factors.z, sum));
    {% else %}
    let scaled = factors.x * f32(dot_bytes(quants[1], inputs.quants[1], first));
    let offset = fma(factors.z, inputs.factors.w, sum);
    {% endif %}
    return fma(scaled, inputs.factors.x, select(offset, sum, is_signed));
}
{% endfor %}
