//! Encoding. Several rows are encoded at once, a row in each SIMD lane, so a search needs no horizontal step.
//!
//! No lane depends on another and nothing is fused, so the bytes are the same on every instruction set and however
//! rows are shared among threads. As in kernels, all that an encoder calls must be `#[inline(always)]`.

pub(super) mod affine;
mod lanes;
pub(super) mod lattice;
mod packed;
pub(super) mod symmetric;

pub(super) use self::lanes::Lanes;
pub(super) use self::packed::Packed;
use super::block::Block;
use crate::simd::{self, Simd};

/// The values in the largest block.
const MOST_VALUES: usize = 256;

/// A block's unit leaves its largest part this share of the steps, so that larger scales can be tried for it too.
const HEADROOM: f32 = 0.85;

/// Whole rows of finite weights.
#[derive(Clone, Copy)]
pub(crate) struct Plain<'a> {
    pub values: &'a [f32],
    pub columns: usize,
    /// What an error costs in each column: positive, and typically about 1. Without it, the formats that have a
    /// defined rounding use that, and do not search.
    pub importance: Option<&'a [f32]>,
}

pub(crate) type Encoder = fn(Plain<'_>, &mut [u8]);

pub(super) trait Encode: Block {
    fn encode<S: Simd>(source: Source<'_, S>, block: &mut Packed<S>);
}

/// One block of each lane's row.
#[derive(Clone, Copy)]
pub(super) struct Source<'a, S: Simd> {
    pub values: &'a [Lanes<S>],
    pub importance: Option<&'a [f32]>,
}

impl<'a, S: Simd> Source<'a, S> {
    /// Part `index` of those of `size` values.
    #[inline(always)]
    fn part(self, index: usize, size: usize) -> Part<'a, S> {
        let costs = self.importance.unwrap_or(&[1.0; MOST_VALUES]);
        Part { values: self.values, costs }.part(index, size)
    }
}

/// Values that share a scale, with what a squared error costs in each.
///
/// llama.cpp also makes large values cost more. On SmolLM2 that gave no lower KL divergence with an importance matrix,
/// and a higher one without.
#[derive(Clone, Copy)]
struct Part<'a, S: Simd> {
    values: &'a [Lanes<S>],
    costs: &'a [f32],
}

impl<S: Simd> Part<'_, S> {
    #[inline(always)]
    fn part(self, index: usize, size: usize) -> Self {
        Self { values: &self.values[index * size..][..size], costs: &self.costs[index * size..][..size] }
    }
}

/// The choice with the least error so far, in each lane. Of equal ones, the first.
struct Best<S: Simd, const N: usize> {
    error: Lanes<S>,
    choice: [Lanes<S>; N],
}

impl<S: Simd, const N: usize> Best<S, N> {
    #[inline(always)]
    fn new(like: Lanes<S>) -> Self {
        Self { error: like.splat(f32::MAX), choice: [like.splat(0.0); N] }
    }

    #[inline(always)]
    fn offer(&mut self, error: Lanes<S>, choice: [Lanes<S>; N]) {
        for (kept, offered) in self.choice.iter_mut().zip(choice) {
            *kept = error.if_less(self.error, offered, *kept);
        }
        self.error = error.min(self.error);
    }
}

/// The [`Encoder`] of a format, on the widest instruction set.
pub(super) fn rows<B: Encode>(plain: Plain<'_>, bytes: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = simd::Avx512::detect() {
        return rows_on::<B, _>(simd, plain, bytes);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = simd::Avx2::detect() {
        return rows_on::<B, _>(simd, plain, bytes);
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(simd) = simd::Neon::detect() {
        return rows_on::<B, _>(simd, plain, bytes);
    }
    #[cfg(target_feature = "simd128")]
    rows_on::<B, _>(simd::Simd128, plain, bytes);
    #[cfg(not(target_feature = "simd128"))]
    rows_on::<B, _>(simd::Portable, plain, bytes);
}

pub(super) fn rows_on<B: Encode, S: Simd>(simd: S, plain: Plain<'_>, bytes: &mut [u8]) {
    let Plain { values, columns, importance } = plain;
    let blocks = columns / B::VALUES;
    let row_bytes = columns / B::VALUES * B::BYTES;
    simd.vectorize(
        #[inline(always)]
        || {
            // Lanes beyond the last row keep earlier values, and are not stored.
            let mut lanes = [Lanes::new(simd, 0.0); MOST_VALUES];
            let mut packed = Packed::new(simd);
            for (values, bytes) in
                values.chunks(S::LANES * columns).zip(bytes.chunks_mut(S::LANES * row_bytes))
            {
                for block in 0..blocks {
                    let first = block * B::VALUES;
                    let lanes = &mut lanes[..B::VALUES];
                    for (lane, row) in values.chunks_exact(columns).enumerate() {
                        for (lanes, &value) in lanes.iter_mut().zip(&row[first..][..B::VALUES]) {
                            lanes.each_mut()[lane % S::LANES] = value;
                        }
                    }
                    let importance = importance.map(|importance| &importance[first..][..B::VALUES]);
                    packed.clear(B::BYTES);
                    B::encode(Source { values: lanes, importance }, &mut packed);
                    for (lane, row) in bytes.chunks_exact_mut(row_bytes).enumerate() {
                        packed.store(lane, &mut row[block * B::BYTES..][..B::BYTES]);
                    }
                }
            }
        },
    );
}
