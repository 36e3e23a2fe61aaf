fn weights_of(group: Group, quad: u32) -> vec4f {
    return bitcast<vec4f>(group.quads[quad]);
}
