fn unpack_float16(section: Section, index: u32) -> array<vec4f, 2> {
    let words = weights[section.quads_start + index];
    let first = vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
    return array(first, vec4f(unpack2x16float(words.z), unpack2x16float(words.w)));
}
