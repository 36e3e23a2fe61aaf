//! Extensions that add dot products to their sums in one instruction, and what stands in for them.
//!
//! Only the product of many tokens gains from them, so they are no instruction sets of their own, for which every kernel
//! would be compiled again.

/// Holding a value proves that this processor has it.
pub(crate) trait Extension: Copy + Send + Sync + 'static {
    /// Of the instruction set with it.
    const NAME: &'static str;
    /// Spares the other sets the code that would use it.
    const EXISTS: bool = true;

    fn detect() -> Option<Self>;

    /// As [`Simd::vectorize`](super::Simd::vectorize), with the extension.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;
}

/// One that multiplies bytes, in vectors of type `W`.
pub(crate) trait Dots<W>: Extension {
    /// Adds `raise` to each quant, which stays a byte, and puts them in the order that [`Self::dots`] reads. Each half
    /// stays in its four words.
    fn arrange(self, quants: [W; 8], raise: u8) -> [W; 8];

    /// For each of an even number of tokens, its start plus its [`Simd::dot`](super::Simd::dot) with each of two tiles.
    fn dots<const TOKENS: usize>(
        self,
        starts: [i32; TOKENS],
        quants: [&[W]; 2],
        activations: [&[u32]; TOKENS],
    ) -> [[W; 2]; TOKENS];
}

/// Multiplies bytes without [`Dots`]. Products are summed in 16 bits for as long as they fit, so small quants are faster.
pub(crate) trait ShortDots<W>: Extension {
    /// Takes `zero` off each quant, which must leave a signed byte.
    fn center(self, quants: [W; 8], zero: u8) -> [W; 8];

    /// For each token, its [`Simd::dot`](super::Simd::dot) with each of two tiles. `largest` is at most 127.
    fn dots<const TOKENS: usize>(
        self,
        largest: u8,
        quants: [&[W]; 2],
        activations: [&[u32]; TOKENS],
    ) -> [[W; 2]; TOKENS];

    /// The same for quants that are signed bytes.
    fn signed_dots<const TOKENS: usize>(
        self,
        quants: [&[W]; 2],
        activations: [&[u32]; TOKENS],
    ) -> [[W; 2]; TOKENS];
}

/// One that multiplies pairs of BF16 values, for floats of type `F` and words of type `W`.
pub(crate) trait PairDots<F, W>: Extension {
    /// Adds to each lane of `sums` the dot product of that lane's pairs.
    fn add_pairs(self, a: W, b: W, sums: F) -> F;
}

/// For a set without one.
#[derive(Clone, Copy)]
pub(crate) enum Absent {}

impl Extension for Absent {
    const NAME: &'static str = "";
    const EXISTS: bool = false;

    fn detect() -> Option<Self> {
        None
    }

    fn vectorize<R>(self, _: impl FnOnce() -> R) -> R {
        match self {}
    }
}

impl<W> Dots<W> for Absent {
    fn arrange(self, _: [W; 8], _: u8) -> [W; 8] {
        match self {}
    }

    fn dots<const TOKENS: usize>(
        self,
        _: [i32; TOKENS],
        _: [&[W]; 2],
        _: [&[u32]; TOKENS],
    ) -> [[W; 2]; TOKENS] {
        match self {}
    }
}

impl<W> ShortDots<W> for Absent {
    fn center(self, _: [W; 8], _: u8) -> [W; 8] {
        match self {}
    }

    fn dots<const TOKENS: usize>(self, _: u8, _: [&[W]; 2], _: [&[u32]; TOKENS]) -> [[W; 2]; TOKENS] {
        match self {}
    }

    fn signed_dots<const TOKENS: usize>(self, _: [&[W]; 2], _: [&[u32]; TOKENS]) -> [[W; 2]; TOKENS] {
        match self {}
    }
}

impl<F, W> PairDots<F, W> for Absent {
    fn add_pairs(self, _: W, _: W, _: F) -> F {
        match self {}
    }
}
