fn weights_of(group: Group, quad: u32) -> vec4f {
    let words = shorts_of(group, quad);
    return bitcast<vec4f>(vec4u(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
}
