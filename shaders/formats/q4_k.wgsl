fn unpack_q4_k(block: Block, group: u32) -> Group {
    return with_k_scales(block, group, bit_plane(block, 1u + group / 2u * 2u, group % 2u * 4u, 4u, 0u));
}
