fn unpack_q4_1(block: Block, group: u32) -> Group {
    let factors = unpack2x16float(narrow_of(block, 0u));
    return affine(nibbles(quad_of(block, 0u)), factors.xx, factors.yy);
}
