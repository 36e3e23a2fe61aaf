fn unpack_iq1_s(block: Block, group: u32) -> Group {
    let rest = word_of(block, 8u + group / 2u) >> (group % 2u * 16u);
    let entries = fields_of(word_of(block, group), 8u, 8u) + 256u * fields_of(rest, 3u, 3u);
    return iq1_group(block, entries, vec4u((rest >> 15u) & 1u), half_of(block, 0u), vec2u((rest >> 12u) & 7u));
}
