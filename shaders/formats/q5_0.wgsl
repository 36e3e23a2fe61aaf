fn unpack(block: u32, group: u32) -> Group {
    let fifth = (narrow_of(block, 2u) & 0xffffu) | (narrow_of(block, 4u) << 16u);
    return centered(five_bits(quad_of(block, 0u), fifth), vec2f(half_of(block, 0u)), 16.0);
}
