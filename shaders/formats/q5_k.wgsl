fn unpack_q5_k(block: Block, group: u32) -> Group {
    let low = bit_plane(block, 3u + group / 2u * 2u, group % 2u * 4u, 4u, 0u);
    return with_k_scales(block, group, join(low, bit_plane(block, 1u, group, 1u, 4u)));
}
