// Each of a word's 16 pairs of bits as a byte of its own.
fn spread_pairs(pairs: u32) -> vec4u {
    let bytes = fields_of(pairs, 8u, 8u);
    let twice = bytes | (bytes << vec4u(12u));
    return (twice | (twice << vec4u(6u))) & vec4u(0x03030303u);
}

fn unpack_q2_0(block: Block, group: u32) -> Group {
    let pairs = word_pair_of(block, group);
    return centered(array(spread_pairs(pairs.x), spread_pairs(pairs.y)), vec2f(half_of(block, 0u)), 1u);
}
