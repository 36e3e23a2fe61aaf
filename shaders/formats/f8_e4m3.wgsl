fn unpack_f8_e4m3(section: Section, index: u32) -> array<vec4f, 2> {
    return eight_e4m3(section, index, 1.0);
}
