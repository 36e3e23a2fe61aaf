// What the block formats share. Each supplies `unpack(block, group) -> Group`.
//
// A shard holds two planes: `QUADS` aligned vec4s of every block, then the `NARROW` other bytes of every block.
// `weight_words` is the same buffer as `weights`.

// 32 weights: `scale * quant + offset`, with a scale and an offset for each half.
struct Group {
    // Signed bytes.
    quants: array<vec4u, 2>,
    scales: vec2f,
    offsets: vec2f,
}

fn load_group(index: u32) -> Group {
    return unpack(index / GROUPS_A_BLOCK, index % GROUPS_A_BLOCK);
}

// Weights `4 * quad` to `4 * quad + 3`.
fn weights_of(group: Group, quad: u32) -> vec4f {
    let word = vec4u(group.quants[quad / 4u][quad % 4u]);
    let quants = bitcast<vec4i>(word << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u);
    return vec4f(quants) * group.scales[quad / 4u] + group.offsets[quad / 4u];
}

// The last 16 weights, in the place of the first.
fn second_half(group: Group) -> Group {
    return Group(array(group.quants[1], group.quants[1]), group.scales.yy, group.offsets.yy);
}

fn quad_of(block: u32, index: u32) -> vec4u {
    return weights[block * QUADS + index];
}

// One word of a block's quads.
fn word_of(block: u32, index: u32) -> u32 {
    return weight_words[4u * block * QUADS + index];
}

// The narrow bytes from `offset` to the end of their word.
fn narrow_of(block: u32, offset: u32) -> u32 {
    let byte = block * NARROW + offset;
    return weight_words[p.narrow_start + byte / 4u] >> (byte % 4u * 8u);
}

fn half_of(block: u32, offset: u32) -> f32 {
    return unpack2x16float(narrow_of(block, offset)).x;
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
fn bit_plane(block: u32, index: u32, shift: u32, count: u32, to: u32) -> array<vec4u, 2> {
    return array(
        bits_of(quad_of(block, index), shift, count) << vec4u(to),
        bits_of(quad_of(block, index + 1u), shift, count) << vec4u(to),
    );
}

fn join(low: array<vec4u, 2>, high: array<vec4u, 2>) -> array<vec4u, 2> {
    return array(low[0] | high[0], low[1] | high[1]);
}

// `scale * (quant - zero)`.
fn centered(quants: array<vec4u, 2>, scales: vec2f, zero: f32) -> Group {
    return Group(quants, scales, scales * -zero);
}

// Nibbles with a fifth bit each from `fifth`.
fn five_bits(bytes: vec4u, fifth: u32) -> array<vec4u, 2> {
    // The product moves each of four bits to bit 4 of a byte of its own.
    let first = ((vec4u(fifth) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)) * 0x02040810u;
    let second = ((vec4u(fifth) >> vec4u(16u, 20u, 24u, 28u)) & vec4u(15u)) * 0x02040810u;
    return join(nibbles(bytes), array(first & vec4u(0x10101010u), second & vec4u(0x10101010u)));
}

// Applies the 6-bit scales and minimums that open a Q4_K or Q5_K block.
fn with_k_scales(block: u32, group: u32, quants: array<vec4u, 2>) -> Group {
    let head = quad_of(block, 0u);
    let bytes = head.yzw >> vec3u(group % 4u * 8u);
    let late = (vec2u(bytes.z, bytes.z >> 4u) & vec2u(15u)) | ((bytes.xy >> vec2u(2u)) & vec2u(48u));
    let factors = unpack2x16float(head.x) * vec2f(select(late, bytes.xy & vec2u(63u), group < 4u));
    return Group(quants, factors.xx, -factors.yy);
}
