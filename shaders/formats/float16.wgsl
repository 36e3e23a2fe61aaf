fn weights_of(group: Group, quad: u32) -> vec4f {
    let words = shorts_of(group, quad);
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}
