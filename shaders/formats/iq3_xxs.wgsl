// For the four entries in a word. Levels run from 4 in steps of 8, but the last is 62.
fn iq3_xxs_levels(block: Block, entries: u32) -> vec4u {
    let digits = codebook_words(block, fields_of(entries, 8u, 8u));
    return 0x04040404u + 8u * digits + 2u * bits_of(digits + 0x01010101u, 3u, 1u);
}

fn unpack_iq3_xxs(block: Block, group: u32) -> Group {
    let entries = word_pair_of(block, group);
    let rest = word_of(block, 16u + group);
    let scales = scales_of(half_of(block, 0u) * 0.25, vec2u(rest >> 28u));
    return flipped_group(iq3_xxs_levels(block, entries.x), iq3_xxs_levels(block, entries.y), with_parity(fields_of(rest, 7u, 7u)), scales);
}
