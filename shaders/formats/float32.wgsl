fn weights_of(group: ptr<function, Group>, quad: u32) -> vec4f {
    return bitcast<vec4f>((*group).quads[quad]);
}
