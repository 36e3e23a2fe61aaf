fn unpack_iq4_nl(block: Block, group: u32) -> Group {
    return iq4_group(block, quad_of(block, 0u), half_of(block, 0u));
}
