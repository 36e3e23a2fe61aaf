// The largest magnitude among values, as its bits. Compared so, NaN and infinity are the largest, and reach the
// result through any scale that is made from it.

// The bits of 2^-100, so that the peak of a group of zeros has an inverse.
const SMALLEST_PEAK = 0x0d800000u;

fn higher_peak(peak: u32, values: vec4f) -> u32 {
    let bits = bitcast<vec4u>(values) & vec4u(0x7fffffffu);
    return max(max(max(max(peak, bits.x), bits.y), bits.z), bits.w);
}

// The power of two at or below a peak. Dividing by it loses no bits.
fn binade_of(peak: u32) -> f32 {
    return bitcast<f32>(max(peak, SMALLEST_PEAK) & 0x7f800000u);
}
