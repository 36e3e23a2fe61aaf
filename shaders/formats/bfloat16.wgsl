fn unpack_bfloat16(section: Section, index: u32) -> array<vec4f, 2> {
    let words = weights[section.quads_start + index];
    let even = bitcast<vec4f>(words << vec4u(16u));
    let odd = bitcast<vec4f>(words & vec4u(0xffff0000u));
    return array(vec4f(even.x, odd.x, even.y, odd.y), vec4f(even.z, odd.z, even.w, odd.w));
}
