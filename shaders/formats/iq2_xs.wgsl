fn unpack_iq2_xs(block: Block, group: u32) -> Group {
    let runs = word_pair_of(block, group).xxyy >> vec4u(0u, 16u, 0u, 16u);
    let flips = with_parity((runs >> vec4u(9u)) & vec4u(127u));
    let steps = fields_of(narrow_of(block, 2u + group), 4u, 4u).xy;
    return iq2_group(block, runs & vec4u(511u), flips, half_of(block, 0u), steps);
}
