// For four entries, from their low bytes and ninth bits. Levels are the odd numbers.
fn iq3_s_levels(block: Block, low: u32, high: u32) -> vec4u {
    return 0x01010101u + 2u * codebook_words(block, fields_of(low, 8u, 8u) + 256u * fields_of(high, 1u, 1u));
}

fn unpack_iq3_s(block: Block, group: u32) -> Group {
    let low = word_pair_of(block, group);
    let high = narrow_of(block, 2u + group);
    let flips = narrow_word_of(block, 10u + 4u * group);
    let steps = (narrow_of(block, 42u + group / 2u) >> (group % 2u * 4u)) & 15u;
    let scales = scales_of(half_of(block, 0u), vec2u(steps));
    return flipped_group(iq3_s_levels(block, low.x, high), iq3_s_levels(block, low.y, high >> 4u), flips, scales);
}
