fn unpack_q5_0(block: Block, group: u32) -> Group {
    return centered(five_bits(quad_of(block, 0u), narrow_word_of(block, 2u)), vec2f(half_of(block, 0u)), 16u);
}
