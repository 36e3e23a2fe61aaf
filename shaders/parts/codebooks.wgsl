// What the IQ formats share.

fn codebook_words(block: Block, indices: vec4u) -> vec4u {
    let at = block.codebook - 1u - indices;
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
fn iq4_group(block: Block, bytes: vec4u, scale: f32) -> Group {
    let levels = codebook_words(block, vec4u(0u, 1u, 2u, 3u));
    return symmetric(array(look_up(levels, bytes), look_up(levels, bytes >> vec4u(4u))), vec2f(scale));
}

// The rest serves IQ1, IQ2 and IQ3, in the terms of src/quant/codebook.

// The digits of four entries of eight weights, a byte each.
fn digits_of(block: Block, entries: vec4u) -> array<vec4u, 2> {
    let words = codebook_words(block, entries);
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
    return symmetric(array((first ^ (low * 255u)) + low, (second ^ (high * 255u)) + high), scales);
}

// Digits 0, 1 and 2 stand for 8, 25 and 43.
fn iq2_levels(digits: vec4u) -> vec4u {
    return 0x08080808u + 17u * digits + bits_of(digits, 1u, 1u);
}

fn iq2_group(block: Block, entries: vec4u, flips: u32, unit: f32, steps: vec2u) -> Group {
    let digits = digits_of(block, entries);
    return flipped_group(iq2_levels(digits[0]), iq2_levels(digits[1]), flips, scales_of(unit * 0.125, steps));
}

// `flips` has a 0 or a 1 for each entry.
fn iq1_group(block: Block, entries: vec4u, flips: vec4u, unit: f32, steps: vec2u) -> Group {
    let digits = digits_of(block, entries);
    let lifts = (1u - flips) * 0x02020202u;
    let quants = array(8u * digits[0] + lifts.xxyy, 8u * digits[1] + lifts.zzww);
    return centered(quants, scales_of(unit * 0.125, steps), 9u);
}
