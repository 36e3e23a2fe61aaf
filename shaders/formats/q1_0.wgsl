fn unpack_q1_0(block: Block, group: u32) -> Group {
    let signs = word_of(block, group);
    return centered(array(spread_bits(signs, 1u), spread_bits(signs >> 16u, 1u)), vec2f(half_of(block, 0u)), 1u);
}
