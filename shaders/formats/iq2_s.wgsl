fn unpack_iq2_s(block: Block, group: u32) -> Group {
    let tail = quad_of(block, 4u);
    // The top bits of the group's entries, and its steps.
    let bytes = select(tail.xz, tail.yw, group >= 4u) >> vec2u(group % 4u * 8u);
    let entries = fields_of(word_of(block, group), 8u, 8u) + 256u * fields_of(bytes.x, 2u, 2u);
    return iq2_group(block, entries, word_of(block, 8u + group), half_of(block, 0u), fields_of(bytes.y, 4u, 4u).xy);
}
