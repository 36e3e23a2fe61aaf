fn unpack_float16(at: u32) -> array<vec4f, 2> {
    let words = weights[at];
    let first = vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
    return array(first, vec4f(unpack2x16float(words.z), unpack2x16float(words.w)));
}
