fn unpack_float32(at: u32) -> array<vec4f, 2> {
    return array(bitcast<vec4f>(weights[at]), bitcast<vec4f>(weights[at + 1u]));
}
