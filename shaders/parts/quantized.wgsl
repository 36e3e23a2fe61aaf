// What the block formats share. Each supplies `unpack(block, group) -> Group`.
//
// A section holds two planes: `QUADS` aligned vec4s of every block, then the `NARROW` other bytes of every block.
// The format's codebook lies between them, last word first. `weight_words` is the same buffer as `weights`.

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
    return weights[p.sections[SECTION].quads_start + block * QUADS + index];
}

// One word of a block's quads.
fn word_of(block: u32, index: u32) -> u32 {
    return weight_words[4u * (p.sections[SECTION].quads_start + block * QUADS) + index];
}

// Words `2 * index` and `2 * index + 1` of a block's quads, in one load.
fn word_pair_of(block: u32, index: u32) -> vec2u {
    let quad = quad_of(block, index / 2u);
    return select(quad.xy, quad.zw, index % 2u == 1u);
}

// The narrow bytes from `offset` to the end of their word.
fn narrow_of(block: u32, offset: u32) -> u32 {
    let byte = block * NARROW + offset;
    return weight_words[p.sections[SECTION].narrow_start + byte / 4u] >> (byte % 4u * 8u);
}

// Four narrow bytes from an even `offset`, which may lie in two words.
fn narrow_word_of(block: u32, offset: u32) -> u32 {
    return (narrow_of(block, offset) & 0xffffu) | (narrow_of(block, offset + 2u) << 16u);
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

// Applies the 6-bit scales and minimums that open a Q4_K or Q5_K block.
fn with_k_scales(block: u32, group: u32, quants: array<vec4u, 2>) -> Group {
    let head = quad_of(block, 0u);
    let bytes = head.yzw >> vec3u(group % 4u * 8u);
    let late = (vec2u(bytes.z, bytes.z >> 4u) & vec2u(15u)) | ((bytes.xy >> vec2u(2u)) & vec2u(48u));
    let factors = unpack2x16float(head.x) * vec2f(select(late, bytes.xy & vec2u(63u), group < 4u));
    return Group(quants, factors.xx, -factors.yy);
}

fn codebook_words(indices: vec4u) -> vec4u {
    let at = p.sections[SECTION].narrow_start - 1u - indices;
    return vec4u(weight_words[at.x], weight_words[at.y], weight_words[at.z], weight_words[at.w]);
}

// The bytes of `b` where the bytes of `codes` have bit `bit` set, and elsewhere those of `a`.
fn choose(a: vec4u, b: vec4u, codes: vec4u, bit: u32) -> vec4u {
    return a ^ ((a ^ b) & (bits_of(codes, bit, 1u) * 255u));
}

// For each byte of `codes`, the byte of `table` that its low two bits name.
fn look_up_in_word(table: u32, codes: vec4u) -> vec4u {
    let bytes = fields_of(table, 8u, 8u) * 0x01010101u;
    return choose(choose(bytes.xxxx, bytes.yyyy, codes, 0u), choose(bytes.zzzz, bytes.wwww, codes, 0u), codes, 1u);
}

// For each byte of `codes`, the byte of `table` that its low nibble names. Sixteen loads would cost more.
fn look_up(table: vec4u, codes: vec4u) -> vec4u {
    let low = choose(look_up_in_word(table.x, codes), look_up_in_word(table.y, codes), codes, 2u);
    let high = choose(look_up_in_word(table.z, codes), look_up_in_word(table.w, codes), codes, 2u);
    return choose(low, high, codes, 3u);
}

// An IQ4 group. Its codebook is 16 signed bytes.
fn iq4_group(bytes: vec4u, scale: f32) -> Group {
    let levels = codebook_words(vec4u(0u, 1u, 2u, 3u));
    return Group(array(look_up(levels, bytes), look_up(levels, bytes >> vec4u(4u))), vec2f(scale), vec2f());
}

// The rest serves IQ1, IQ2 and IQ3, in the terms of src/quant/codebook.

// The digits of four entries of eight weights, a byte each.
fn digits_of(entries: vec4u) -> array<vec4u, 2> {
    let words = codebook_words(entries);
    let shifts = vec4u(0u, 4u, 0u, 4u);
    return array((words.xxyy >> shifts) & vec4u(0x0f0f0f0fu), (words.zzww >> shifts) & vec4u(0x0f0f0f0fu));
}

fn scales_of(unit: f32, steps: vec2u) -> vec2f {
    return unit * vec2f(2u * steps + 1u);
}

// 32 flips from four times seven: each eighth makes their number even.
fn with_parity(sevens: vec4u) -> u32 {
    let bytes = (sevens | ((countOneBits(sevens) & vec4u(1u)) << vec4u(7u))) << vec4u(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

// Negates the bytes whose bit of `flips` is set. None may be zero, or it would carry into the next.
fn flipped_group(first: vec4u, second: vec4u, flips: u32, scales: vec2f) -> Group {
    let low = spread_bits(flips, 0u);
    let high = spread_bits(flips >> 16u, 0u);
    return Group(array((first ^ (low * 255u)) + low, (second ^ (high * 255u)) + high), scales, vec2f());
}

// Digits 0, 1 and 2 stand for 8, 25 and 43.
fn iq2_levels(digits: vec4u) -> vec4u {
    return 0x08080808u + 17u * digits + bits_of(digits, 1u, 1u);
}

fn iq2_group(entries: vec4u, flips: u32, unit: f32, steps: vec2u) -> Group {
    let digits = digits_of(entries);
    return flipped_group(iq2_levels(digits[0]), iq2_levels(digits[1]), flips, scales_of(unit * 0.125, steps));
}

// `flips` has a 0 or a 1 for each entry.
fn iq1_group(entries: vec4u, flips: vec4u, unit: f32, steps: vec2u) -> Group {
    let digits = digits_of(entries);
    let lifts = (1u - flips) * 0x02020202u;
    let quants = array(8u * digits[0] + lifts.xxyy, 8u * digits[1] + lifts.zzww);
    return centered(quants, scales_of(unit * 0.125, steps), 9.0);
}
