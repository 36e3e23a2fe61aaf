fn unpack_q4_0(block: Block, group: u32) -> Group {
    return centered(nibbles(quad_of(block, 0u)), vec2f(half_of(block, 0u)), 8u);
}
