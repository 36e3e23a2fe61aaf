fn unpack_q6_k(block: Block, group: u32) -> Group {
    let low = bit_plane(block, group / 4u * 4u + group % 2u * 2u, group % 4u / 2u * 4u, 4u, 0u);
    let high = bit_plane(block, 8u + group / 4u * 2u, group % 4u * 2u, 2u, 4u);
    let pair = word_of(block, 48u + group / 2u) >> (group % 2u * 16u);
    let steps = bitcast<vec2i>(vec2u(pair << 24u, pair << 16u)) >> vec2u(24u);
    return centered(join(low, high), half_of(block, 0u) * vec2f(steps), 32u);
}
