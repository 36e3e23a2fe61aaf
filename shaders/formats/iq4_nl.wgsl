fn unpack(block: u32, group: u32) -> Group {
    return iq4_group(quad_of(block, 0u), half_of(block, 0u));
}
