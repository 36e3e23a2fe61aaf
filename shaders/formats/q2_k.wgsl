fn unpack_q2_k(block: Block, group: u32) -> Group {
    let quants = bit_plane(block, 1u + group / 4u * 2u, group % 4u * 2u, 2u, 0u);
    let steps = vec4f(fields_of(word_of(block, group / 2u) >> (group % 2u * 16u), 4u, 4u));
    let units = unpack2x16float(narrow_of(block, 0u));
    return affine(quants, units.x * steps.xz, -units.y * steps.yw);
}
