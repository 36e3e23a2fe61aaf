fn unpack_float32(section: Section, index: u32) -> array<vec4f, 2> {
    let at = section.quads_start + 2u * index;
    return array(bitcast<vec4f>(weights[at]), bitcast<vec4f>(weights[at + 1u]));
}
