fn unpack_iq4_xs(block: Block, group: u32) -> Group {
    let head = narrow_of(block, 0u);
    let low = (narrow_of(block, 4u) >> (4u * group)) & 15u;
    let high = (head >> (16u + 2u * group)) & 3u;
    return iq4_group(block, quad_of(block, group), unpack2x16float(head).x * (f32(low + 16u * high) - 32.0));
}
