fn unpack_nvfp4(block: Block, group: u32) -> Group {
    let codes = quad_of(block, group);
    let first = vec4u(doubled_e2m1(codes.x), doubled_e2m1(codes.y));
    let last = vec4u(doubled_e2m1(codes.z), doubled_e2m1(codes.w));
    let bytes = fields_of(narrow_of(block, 2u * group), 8u, 8u).xy;
    // Half of each scale, as the codes are doubled.
    let exponents = (bytes >> vec2u(3u)) & vec2u(15u);
    let mantissas = (bytes & vec2u(7u)) | (min(exponents, vec2u(1u)) << vec2u(3u));
    let scales = vec2f(mantissas << max(exponents, vec2u(1u))) * (1.0 / 2048.0);
    return symmetric(array(first.xzyw, last.xzyw), select(scales, vec2f(), bytes == vec2u(127u)));
}
