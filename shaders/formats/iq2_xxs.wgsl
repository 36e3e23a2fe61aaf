fn unpack_iq2_xxs(block: Block, group: u32) -> Group {
    let words = word_pair_of(block, group);
    let flips = with_parity(fields_of(words.y, 7u, 7u));
    return iq2_group(block, fields_of(words.x, 8u, 8u), flips, half_of(block, 0u), vec2u(words.y >> 28u));
}
