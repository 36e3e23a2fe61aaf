// Floats as integers that order as they do. Drivers may assume that no float is NaN, but not that no bits are.

const NAN = 0x7fc00000u;
// The key of NaN and of both infinities: above every other.
const NOT_FINITE = 0xffffffffu;

fn key_of(bits: u32) -> u32 {
    let key = select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
    return select(key, NOT_FINITE, (bits & 0x7f800000u) == 0x7f800000u);
}

fn bits_of(key: u32) -> u32 {
    return select(~key, key & 0x7fffffffu, key >= 0x80000000u);
}

fn float_of(key: u32) -> f32 {
    return bitcast<f32>(bits_of(key));
}
