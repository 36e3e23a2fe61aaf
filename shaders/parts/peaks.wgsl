// The largest magnitude among values. Compared as bits, NaN and infinity are the largest, and so reach the
// result through any scale that is made from it.

// The bits of 2^-100, so that the peak of a group of zeros has an inverse.
const SMALLEST_PEAK = 0x0d800000u;

fn higher_peaks(bits: vec4u, values: vec4f) -> vec4u {
    return max(bits, bitcast<vec4u>(values) & vec4u(0x7fffffffu));
}

fn peak_of(bits: vec4u) -> f32 {
    return bitcast<f32>(max(max(bits.x, bits.y), max(bits.z, bits.w)));
}
