// What the floating-point formats share. Each supplies `weights_of(group, quad) -> vec4f`.
//
// Rows are padded with zeros to whole groups of 32 weights, which take `QUADS` vec4s.

struct Group {
    quads: array<vec4u, QUADS>,
}

fn load_group(index: u32) -> Group {
    var group: Group;
    for (var quad = 0u; quad < QUADS; quad++) { // unroll
        group.quads[quad] = weights[p.sections[SECTION].quads_start + index * QUADS + quad];
    }
    return group;
}

// The last 16 weights, in the place of the first.
fn second_half(group: Group) -> Group {
    var moved: Group;
    for (var quad = 0u; quad < QUADS; quad++) { // unroll
        moved.quads[quad] = group.quads[quad | (QUADS / 2u)];
    }
    return moved;
}

// The two words that hold four 16-bit weights.
fn shorts_of(group: Group, quad: u32) -> vec2u {
    let words = group.quads[quad / 2u];
    return select(words.xy, words.zw, quad % 2u == 1u);
}
