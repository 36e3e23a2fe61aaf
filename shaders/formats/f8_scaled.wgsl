fn unpack_f8_scaled(section: Section, index: u32) -> array<vec4f, 2> {
    let word = section.narrow_start + index / 8u;
    return eight_e4m3(section, index, bitcast<f32>(weights[word / 4u][word % 4u]));
}
