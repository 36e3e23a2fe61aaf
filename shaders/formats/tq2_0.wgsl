fn unpack_tq2_0(block: Block, group: u32) -> Group {
    return centered(bit_plane(block, group / 4u * 2u, group % 4u * 2u, 2u, 0u), vec2f(half_of(block, 0u)), 1u);
}
