// Twice the values of eight E2M1 floats as signed bytes: those of the low nibbles, then those of the high ones.
// Twice a magnitude is 0, 1, 2, 3, 4, 6, 8 or 12, which fits a nibble, so all eight are worked out at once.
fn doubled_e2m1(codes: u32) -> vec2u {
    let plain = codes & 0x77777777u;
    let large = codes & (((codes >> 2u) & 0x11111111u) * 3u);
    let magnitudes = plain + large + (large & (large << 1u));
    // Minus zero counts as positive, or it would borrow from its neighbour.
    let signs = ((codes & (plain + 0x77777777u)) >> 3u) & 0x11111111u;
    let upper = (signs << 4u) - signs;
    let lower = (magnitudes - signs) ^ upper;
    return (vec2u(lower, lower >> 4u) & vec2u(0x0f0f0f0fu)) | (vec2u(upper << 4u, upper) & vec2u(0xf0f0f0f0u));
}

fn unpack_mxfp4(block: Block, group: u32) -> Group {
    let codes = quad_of(block, 0u);
    let first = vec4u(doubled_e2m1(codes.x), doubled_e2m1(codes.y));
    let last = vec4u(doubled_e2m1(codes.z), doubled_e2m1(codes.w));
    // Exponent 0 gives 0 here, for weights under 4e-38.
    let scale = bitcast<f32>((narrow_of(block, 0u) & 255u) << 23u) * 0.5;
    return symmetric(array(vec4u(first.xz, last.xz), vec4u(first.yw, last.yw)), vec2f(scale));
}
