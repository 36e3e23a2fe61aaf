// For an exponent up to 4.
fn power_of_three(exponent: u32) -> u32 {
    return select((0x1b090301u >> (exponent % 4u * 8u)) & 255u, 81u, exponent == 4u);
}

// The first ternary digit of each byte, once it is multiplied by its word's power of 3.
fn ternary_digits(bytes: vec4u, powers: vec4u) -> vec4u {
    let mask = vec4u(0x00ff00ffu);
    let even = (((bytes & mask) * powers) & mask) * 3u;
    let odd = ((((bytes >> vec4u(8u)) & mask) * powers) & mask) * 3u;
    return ((even >> vec4u(8u)) & vec4u(0x00030003u)) | (odd & vec4u(0x03000300u));
}

// Five groups take a digit each from the first two quads. The others take two from the third, but the last has only
// one left there, and ends with four digits of the narrow word.
fn unpack_tq1_0(block: Block, group: u32) -> Group {
    let is_late = group >= 5u;
    let is_last = group == 7u;
    let digit = select(group, 2u * group - 10u, is_late);
    let first = quad_of(block, select(0u, 2u, is_late));
    let second = select(quad_of(block, select(1u, 2u, is_late)), vec4u(narrow_word_of(block, 0u)), is_last);
    let power = vec4u(power_of_three(digit));
    let second_powers = select(power * select(1u, 3u, is_late), vec4u(1u, 3u, 9u, 27u), is_last);
    let quants = array(ternary_digits(first, power), ternary_digits(second, second_powers));
    return centered(quants, vec2f(half_of(block, 4u)), 1u);
}
