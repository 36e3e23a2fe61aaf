// Twice the value of the E2M1 float in each byte, as a signed byte: magnitudes 0 1 2 3 4 6 8 12.
fn doubled(codes: vec4u) -> vec4u {
    let large = bits_of(codes, 2u, 1u);
    let largest = large & codes & (codes >> vec4u(1u));
    let magnitude = bits_of(codes, 0u, 3u) + (codes & (large * 3u)) + largest * 2u;
    let negative = magnitude & (bits_of(codes, 3u, 1u) * 255u);
    // Working from 128 keeps a borrow within its byte.
    return (vec4u(0x80808080u) + magnitude - negative * 2u) ^ vec4u(0x80808080u);
}

fn unpack(block: u32, group: u32) -> Group {
    let codes = nibbles(quad_of(block, 0u));
    // Exponent 0 gives 0 here, for weights under 4e-38.
    let scale = bitcast<f32>((narrow_of(block, 0u) & 255u) << 23u) * 0.5;
    return Group(array(doubled(codes[0]), doubled(codes[1])), vec2f(scale), vec2f());
}
