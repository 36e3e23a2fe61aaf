fn unpack_iq1_m(block: Block, group: u32) -> Group {
    let high = word_of(block, 8u + group / 2u) >> (group % 2u * 16u);
    let entries = fields_of(word_of(block, group), 8u, 8u) + 256u * fields_of(high, 4u, 3u);
    let shorts = vec2u(narrow_of(block, 0u), narrow_of(block, 4u));
    let unit_bytes = ((shorts >> vec2u(12u)) & vec2u(15u)) | ((shorts >> vec2u(24u)) & vec2u(240u));
    let unit = unpack2x16float(unit_bytes.x + 256u * unit_bytes.y).x;
    let steps = select(shorts.x, shorts.y, group >= 4u) >> (group % 4u / 2u * 16u + group % 2u * 6u);
    return iq1_group(block, entries, fields_of(high >> 3u, 4u, 1u), unit, fields_of(steps, 3u, 3u).xy);
}
