//! How a device chooses a token by itself, so that a batch can be submitted before the one before it has come back.
//!
//! It follows the sampler, but in f32 and among the ranked tokens alone. So it is a guess, which the host confirms.

/// Replaces a row's token by one from [`super::Output::Ranked`] of the batch before. The settings are those of
/// [`crate::Sampling`].
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Pick {
    pub row: usize,
    /// Which of that batch's outputs.
    pub output: usize,
    pub top_k: usize,
    pub min_keep: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub temperature: f32,
    pub repeat_penalty: f32,
    /// Each token's noise is drawn from it, with the token's id as the counter.
    pub seed: u64,
    /// At most [`Self::MOST_PENALTIES`].
    pub penalties: Vec<Penalty>,
    /// A bit for each token that may come next. Empty if all may.
    pub allowed: Vec<u32>,
}

impl Pick {
    pub const MOST_PENALTIES: usize = 1024;
}

/// Adds `bias` to a token's logit, applies the repeat penalty if it `is_repeated`, and takes `subtracted` off.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Penalty {
    pub token: u32,
    pub bias: f32,
    pub is_repeated: bool,
    pub subtracted: f32,
}
