fn unpack(block: u32, group: u32) -> Group {
    return Group(array(quad_of(block, 0u), quad_of(block, 1u)), vec2f(half_of(block, 0u)), vec2f());
}
