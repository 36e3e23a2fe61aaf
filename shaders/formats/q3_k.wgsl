fn unpack_q3_k(block: Block, group: u32) -> Group {
    let pairs = bit_plane(block, 2u + group / 4u * 2u, group % 4u * 2u, 2u, 0u);
    let thirds = bit_plane(block, 0u, group, 1u, 2u);
    let low = fields_of(narrow_of(block, group % 4u * 2u) >> (group / 4u * 4u), 8u, 4u).xy;
    let high = fields_of(narrow_of(block, 8u + group % 2u * 2u) >> (group / 2u * 2u), 8u, 2u).xy;
    return centered(join(pairs, thirds), half_of(block, 12u) * (vec2f(low + 16u * high) - 32.0), 4u);
}
