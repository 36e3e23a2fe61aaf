fn unpack(block: u32, group: u32) -> Group {
    return centered(five_bits(quad_of(block, 0u), narrow_word_of(block, 2u)), vec2f(half_of(block, 0u)), 16.0);
}
