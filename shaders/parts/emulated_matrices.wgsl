// Stands in for cooperative matrices in tests, at any size and any width of subgroups. A factor is where it lies, and
// the members of a subgroup take turns to hold a sum.

const OWN_SUMS = (SIDE * SIDE + {{ EMULATED }}u - 1u) / {{ EMULATED }}u;

alias Left = vec2u;
alias Right = vec2u;
alias Sums = array<f32, OWN_SUMS>;

fn load_left(at: u32, stride: u32) -> Left {
    return vec2u(at, stride);
}

fn load_right(at: u32, stride: u32) -> Right {
    return vec2u(at, stride);
}

fn own_cell(index: u32) -> vec2u {
    let cell = index * place.size + place.member;
    return vec2u(cell / SIDE, cell % SIDE);
}

// Not a constant to the compiler, which would otherwise unroll these loops at every call.
fn own_cells() -> u32 {
    return (SIDE * SIDE + place.size - 1u - place.member) / place.size;
}

fn multiply_add(left: Left, right: Right, sums: Sums) -> Sums {
    var result = sums;
    for (var step = 0u; step < own_cells() * SIDE; step++) {
        let at = vec2u(left.x, right.x) + own_cell(step / SIDE) * vec2u(left.y, right.y) + step % SIDE;
        result[step / SIDE] += f32(halves[at.x]) * f32(halves[at.y]);
    }
    return result;
}

fn load_sums(at: u32, stride: u32) -> Sums {
    var sums: Sums;
    for (var index = 0u; index < own_cells(); index++) {
        sums[index] = floats[at + dot(own_cell(index), vec2u(stride, 1u))];
    }
    return sums;
}

fn store_sums(sums: Sums, at: u32, stride: u32) {
    var own = sums;
    for (var index = 0u; index < own_cells(); index++) {
        floats[at + dot(own_cell(index), vec2u(stride, 1u))] = own[index];
    }
}
