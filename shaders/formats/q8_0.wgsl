fn unpack_q8_0(block: Block, group: u32) -> Group {
    return symmetric(array(quad_of(block, 0u), quad_of(block, 1u)), vec2f(half_of(block, 0u)));
}
