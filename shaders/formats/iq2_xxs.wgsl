fn unpack(block: u32, group: u32) -> Group {
    let words = word_pair_of(block, group);
    let flips = with_parity(fields_of(words.y, 7u, 7u));
    return iq2_group(fields_of(words.x, 8u, 8u), flips, half_of(block, 0u), vec2u(words.y >> 28u));
}
