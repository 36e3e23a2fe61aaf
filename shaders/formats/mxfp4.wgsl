fn unpack_mxfp4(block: Block, group: u32) -> Group {
    let codes = quad_of(block, 0u);
    let first = vec4u(doubled_e2m1(codes.x), doubled_e2m1(codes.y));
    let last = vec4u(doubled_e2m1(codes.z), doubled_e2m1(codes.w));
    // Exponent 0 gives 0 here, for weights under 4e-38.
    let scale = bitcast<f32>((narrow_of(block, 0u) & 255u) << 23u) * 0.5;
    return symmetric(array(vec4u(first.xz, last.xz), vec4u(first.yw, last.yw)), vec2f(scale));
}
