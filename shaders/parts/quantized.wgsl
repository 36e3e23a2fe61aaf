// What the block formats share. Each supplies `unpack_NAME(block, group) -> Group`.

// Where a block is stored.
struct Block {
    // In vec4s.
    quads: u32,
    // In bytes.
    narrow: u32,
    // In words: where its codebook ends.
    codebook: u32,
}

// 32 weights: `scale * quant + offset`, with a scale and an offset for each half.
struct Group {
    quants: array<vec4u, 2>,
    scales: vec2f,
    offsets: vec2f,
    // Whether a quant can be negative. Otherwise it is below 128, and converts in one instruction instead of two.
    is_signed: bool,
    // The quant that stands for 0, where the offsets follow from that. Otherwise 0.
    zero: u32,
}

// Quants `4 * quad` to `4 * quad + 3`.
fn quants_of(group: Group, quad: u32) -> vec4f {
    let word = vec4u(group.quants[quad / 4u][quad % 4u]);
    let with_signs = bitcast<vec4i>(word << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u);
    return select(vec4f((word >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u)), vec4f(with_signs), group.is_signed);
}

fn weights_of(group: Group, quad: u32) -> vec4f {
    return quants_of(group, quad) * group.scales[quad / 4u] + group.offsets[quad / 4u];
}

// The group with its last 16 weights in the place of the first, if `second`.
fn half_first(group: Group, second: bool) -> Group {
    var moved = group;
    moved.quants[0] = select(group.quants[0], group.quants[1], second);
    moved.scales.x = select(group.scales.x, group.scales.y, second);
    moved.offsets.x = select(group.offsets.x, group.offsets.y, second);
    return moved;
}

fn quad_of(block: Block, index: u32) -> vec4u {
    return weights[block.quads + index];
}

// One word of a block's quads.
fn word_of(block: Block, index: u32) -> u32 {
    return weight_words[4u * block.quads + index];
}

// Words `2 * index` and `2 * index + 1` of a block's quads, in one load.
fn word_pair_of(block: Block, index: u32) -> vec2u {
    let quad = quad_of(block, index / 2u);
    return select(quad.xy, quad.zw, index % 2u == 1u);
}

// The narrow bytes from `offset` to the end of their word.
fn narrow_of(block: Block, offset: u32) -> u32 {
    let byte = block.narrow + offset;
    return weight_words[byte / 4u] >> (byte % 4u * 8u);
}

// Four narrow bytes from an even `offset`, which may lie in two words.
fn narrow_word_of(block: Block, offset: u32) -> u32 {
    return (narrow_of(block, offset) & 0xffffu) | (narrow_of(block, offset + 2u) << 16u);
}

fn half_of(block: Block, offset: u32) -> f32 {
    return unpack2x16float(narrow_of(block, offset)).x;
}

// `scale * quant`, for signed quants.
fn symmetric(quants: array<vec4u, 2>, scales: vec2f) -> Group {
    return Group(quants, scales, vec2f(), true, 0u);
}

fn affine(quants: array<vec4u, 2>, scales: vec2f, offsets: vec2f) -> Group {
    return Group(quants, scales, offsets, false, 0u);
}

// The `count` bits from bit `shift` up of every byte.
fn bits_of(bytes: vec4u, shift: u32, count: u32) -> vec4u {
    return (bytes >> vec4u(shift)) & vec4u(((1u << count) - 1u) * 0x01010101u);
}

// The low nibbles of 16 bytes, then their high nibbles.
fn nibbles(bytes: vec4u) -> array<vec4u, 2> {
    return array(bits_of(bytes, 0u, 4u), bits_of(bytes, 4u, 4u));
}

// `count` bits of each of the 32 bytes from quad `index`, moved from bit `shift` to bit `to`.
fn bit_plane(block: Block, index: u32, shift: u32, count: u32, to: u32) -> array<vec4u, 2> {
    return array(
        bits_of(quad_of(block, index), shift, count) << vec4u(to),
        bits_of(quad_of(block, index + 1u), shift, count) << vec4u(to),
    );
}

fn join(low: array<vec4u, 2>, high: array<vec4u, 2>) -> array<vec4u, 2> {
    return array(low[0] | high[0], low[1] | high[1]);
}

// `scale * (quant - zero)`.
fn centered(quants: array<vec4u, 2>, scales: vec2f, zero: u32) -> Group {
    return Group(quants, scales, scales * -f32(zero), false, zero);
}

// The same weights without offsets, if they can do without. Working from 128 keeps a borrow within its byte.
fn without_offsets(group: Group) -> Group {
    if group.zero == 0u {
        return group;
    }
    let lift = vec4u((128u - group.zero) * 0x01010101u);
    let flip = vec4u(0x80808080u);
    return symmetric(array((group.quants[0] + lift) ^ flip, (group.quants[1] + lift) ^ flip), group.scales);
}

// Four fields of `count` bits: the lowest of `word`, and those that follow every `stride` bits.
fn fields_of(word: u32, stride: u32, count: u32) -> vec4u {
    return (vec4u(word) >> (vec4u(0u, 1u, 2u, 3u) * stride)) & vec4u((1u << count) - 1u);
}

// Each of the low 16 of `bits` as bit `to` of a byte of its own.
fn spread_bits(bits: u32, to: u32) -> vec4u {
    return (fields_of(bits, 4u, 4u) * (0x00204081u << to)) & vec4u(0x01010101u << to);
}

// Nibbles with a fifth bit each from `fifth`.
fn five_bits(bytes: vec4u, fifth: u32) -> array<vec4u, 2> {
    return join(nibbles(bytes), array(spread_bits(fifth, 4u), spread_bits(fifth >> 16u, 4u)));
}

// Twice the values of eight E2M1 floats as signed bytes: those of the low nibbles, then those of the high ones.
// Twice a magnitude is 0, 1, 2, 3, 4, 6, 8 or 12, which fits a nibble, so all eight are worked out at once.
fn doubled_e2m1(codes: u32) -> vec2u {
    let plain = codes & 0x77777777u;
    let large = codes & (((codes >> 2u) & 0x11111111u) * 3u);
    let magnitudes = plain + large + (large & (large << 1u));
    // Minus zero counts as positive, or it would borrow from its neighbour.
    let signs = ((codes & (plain + 0x77777777u)) >> 3u) & 0x11111111u;
    let upper = (signs << 4u) - signs;
    let lower = (magnitudes - signs) ^ upper;
    return (vec2u(lower, lower >> 4u) & vec2u(0x0f0f0f0fu)) | (vec2u(upper << 4u, upper) & vec2u(0xf0f0f0f0u));
}

// Applies the 6-bit scales and minimums that open a Q4_K or Q5_K block.
fn with_k_scales(block: Block, group: u32, quants: array<vec4u, 2>) -> Group {
    let head = quad_of(block, 0u);
    let bytes = head.yzw >> vec3u(group % 4u * 8u);
    let late = (vec2u(bytes.z, bytes.z >> 4u) & vec2u(15u)) | ((bytes.xy >> vec2u(2u)) & vec2u(48u));
    let factors = unpack2x16float(head.x) * vec2f(select(late, bytes.xy & vec2u(63u), group < 4u));
    return affine(quants, factors.xx, -factors.yy);
}

{% if formats | selectattr("has_codebook") | list %}
{% include "parts/codebooks.wgsl" %}
{% endif %}
