fn unpack(block: u32, group: u32) -> Group {
    return centered(nibbles(quad_of(block, 0u)), vec2f(half_of(block, 0u)), 8.0);
}
