//! Counter-based random numbers: the same on every platform, and independent of what else has been drawn.

use crate::error::{Result, error};

/// SplitMix64's output for the state `seed`, `counter + 1` steps on.
pub(crate) fn draw(seed: u64, counter: u64) -> u64 {
    let mut bits = seed.wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Strictly between 0 and 1.
pub(crate) fn uniform(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

/// Below 2^53, so that it survives JavaScript's JSON.
pub(crate) fn fresh_seed() -> Result<u64> {
    let bits = getrandom::u64()
        .map_err(|cause| error!(Io[Seed], "the system gave no random seed ({cause}). Give one"))?;
    Ok(bits >> 11)
}

#[cfg(test)]
mod tests {
    /// Seeds that users have noted must keep their meaning. The values are SplitMix64's published ones.
    #[test]
    fn the_generator_is_splitmix64() {
        assert_eq!(
            [0, 1].map(|counter| super::draw(1_234_567, counter)),
            [6_457_827_717_110_365_317, 3_203_168_211_198_807_973]
        );
    }
}
