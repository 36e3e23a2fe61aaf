fn unpack_q5_1(block: Block, group: u32) -> Group {
    let factors = unpack2x16float(narrow_of(block, 0u));
    return affine(five_bits(quad_of(block, 0u), narrow_of(block, 4u)), factors.xx, factors.yy);
}
