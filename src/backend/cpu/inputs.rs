//! A product's input in the form that kernels stream through: a few columns of every token, then the next.

use bytemuck::Zeroable;
use half::bf16;

use super::kernels::DENSE_STEP;
use super::panels::LARGEST_PANEL;
use super::pool::Pool;
use super::rows;
use crate::graph::{Norm, Plan};
use crate::quant::GROUP;
use crate::simd::Simd;

/// Few enough that a prompt has a task for each of many threads.
const TOKENS_A_TASK: usize = 4;

/// 32 activations as signed bytes.
#[derive(Clone, Copy, Zeroable)]
#[repr(align(64))]
pub(super) struct ByteGroup {
    pub quants: [u32; 8],
    pub scale: f32,
    /// Of the quants in the first half, in the second, and in both.
    pub sums: [f32; 3],
    /// -128 times each of those: what a dot product with weights that are centered on 128 starts from.
    pub starts: [i32; 3],
}

#[derive(Default)]
pub(super) struct Inputs {
    pub tokens: usize,
    /// For quantized weights. After [`Self::set_byte_rows`], one whole row follows the other.
    pub bytes: Vec<ByteGroup>,
    /// For dense weights. After [`Self::set_panels`], each panel of tokens is laid out that way by itself.
    pub floats: Vec<[f32; DENSE_STEP]>,
}

/// What [`Inputs`] grows to for a plan's largest batch.
pub(super) fn most_bytes(plan: &Plan) -> u64 {
    let largest = |dense: bool| {
        let sizes = plan.graph.nodes.iter().flat_map(|node| {
            let rows = (plan.capacity.count(plan.graph.shape(node.output).rows) + LARGEST_PANEL) as u64;
            let matrices =
                node.op.multiplied().iter().filter(move |matrix| matrix.format.is_dense() == dense);
            matrices.map(move |matrix| rows * matrix.columns as u64)
        });
        sizes.max().unwrap_or(0)
    };
    largest(true) * 4 + largest(false) * size_of::<ByteGroup>() as u64 / GROUP as u64
}

/// Rows of `width` values, and the norm to apply to each.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub values: &'a [f32],
    pub width: usize,
    pub norm: Option<&'a Norm>,
    /// The row for each token, unless they are all taken in turn.
    pub picks: &'a [usize],
}

impl Source<'_> {
    pub fn tokens(&self) -> usize {
        if self.picks.is_empty() { self.values.len() / self.width } else { self.picks.len() }
    }

    /// A token's row with its norm, as long as `copy`, which starts as zeros. Rows past the last are zeros.
    #[inline(always)]
    fn padded_row<'a, S: Simd>(&'a self, simd: S, token: usize, copy: &'a mut [f32]) -> &'a [f32] {
        let token = self.picks.get(token).copied().unwrap_or(token);
        let Some(row) = self.values.get(token * self.width..(token + 1) * self.width) else {
            copy.fill(0.0);
            return copy;
        };
        if self.norm.is_none() && copy.len() == self.width {
            return row;
        }
        copy[..self.width].copy_from_slice(row);
        if let Some(norm) = self.norm {
            rows::normalize(simd, &mut copy[..self.width], norm);
        }
        copy
    }
}

impl Inputs {
    #[expect(
        clippy::redundant_closure,
        reason = "a function passed by name is not inlined, and so not vectorized"
    )]
    pub fn set_bytes<S: Simd>(&mut self, simd: S, pool: &Pool, source: Source<'_>) {
        self.tokens = transpose(
            simd,
            pool,
            source,
            &mut self.bytes,
            #[inline(always)]
            |values| quantize(values),
        );
    }

    pub fn set_byte_rows<S: Simd>(&mut self, simd: S, pool: &Pool, source: Source<'_>) {
        self.tokens = source.tokens();
        let groups = source.width / GROUP;
        if self.bytes.len() < self.tokens * groups {
            self.bytes.resize(self.tokens * groups, ByteGroup::zeroed());
        }
        pool.fill(&mut self.bytes[..self.tokens * groups], TOKENS_A_TASK, &[0, groups], |mut block| {
            let mut copy = vec![0.0; source.width];
            simd.vectorize(
                #[inline(always)]
                || {
                    for token in block.rows() {
                        let row = source.padded_row(simd, token, &mut copy);
                        for (group, values) in block.row(token).iter_mut().zip(row.as_chunks().0) {
                            *group = quantize(values);
                        }
                    }
                },
            );
        });
    }

    pub fn set_floats<S: Simd>(&mut self, simd: S, pool: &Pool, source: Source<'_>) {
        self.tokens = transpose(simd, pool, source, &mut self.floats, |values| *values);
    }

    /// The last panel is filled up with zeros. `in_bf16`, the first half of a step holds all its values.
    pub fn set_panels<S: Simd>(&mut self, simd: S, pool: &Pool, source: Source<'_>, in_bf16: bool) {
        self.tokens = source.tokens();
        let panel = S::PANEL_TOKENS;
        let steps = source.width.div_ceil(DENSE_STEP);
        let length = self.tokens.next_multiple_of(panel) * steps;
        if self.floats.len() < length {
            self.floats.resize(length, [0.0; DENSE_STEP]);
        }
        pool.fill(&mut self.floats[..length], 2, &[0, panel * steps], |mut block| {
            let mut copy = vec![0.0; steps * DENSE_STEP];
            simd.vectorize(
                #[inline(always)]
                || {
                    for token in block.rows().start * panel..block.rows().end * panel {
                        let row = source.padded_row(simd, token, &mut copy);
                        for (step, values) in
                            block.row(token / panel).chunks_exact_mut(panel).zip(row.as_chunks().0)
                        {
                            step[token % panel] = if in_bf16 { to_bf16(values) } else { *values };
                        }
                    }
                },
            );
        });
    }
}

#[inline(always)]
fn to_bf16(values: &[f32; DENSE_STEP]) -> [f32; DENSE_STEP] {
    let mut rounded = [bf16::ZERO; 2 * DENSE_STEP];
    for (rounded, &value) in rounded.iter_mut().zip(values) {
        *rounded = bf16::from_f32(value);
    }
    bytemuck::cast(rounded)
}

/// Converts each run of `STEP` columns and stores them by run, then token. Returns the number of tokens.
fn transpose<S: Simd, T: Zeroable + Clone + Send, const STEP: usize>(
    simd: S,
    pool: &Pool,
    source: Source<'_>,
    target: &mut Vec<T>,
    convert: impl Fn(&[f32; STEP]) -> T + Sync,
) -> usize {
    let tokens = source.tokens();
    let runs = source.width.div_ceil(STEP);
    if target.len() < tokens * runs {
        target.resize(tokens * runs, T::zeroed());
    }
    let edges: Vec<usize> = (0..tokens).step_by(TOKENS_A_TASK).chain([tokens]).collect();
    pool.fill(&mut target[..tokens * runs], runs, &edges, |mut block| {
        let mut copy = vec![0.0; runs * STEP];
        simd.vectorize(
            #[inline(always)]
            || {
                for (column, token) in block.columns().enumerate() {
                    let row = source.padded_row(simd, token, &mut copy);
                    for (run, values) in row.as_chunks().0.iter().enumerate() {
                        block.row(run)[column] = convert(values);
                    }
                }
            },
        );
    });
    tokens
}

#[inline(always)]
pub(super) fn quantize(values: &[f32; GROUP]) -> ByteGroup {
    // Compared as integers, NaN is the largest, so it reaches the scale and then the result.
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    let scale = f32::from_bits(largest) / 127.0;
    let inverse = if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 };
    let mut quants = [0i8; GROUP];
    let mut sums = [0; 2];
    for (quant, value) in quants.iter_mut().zip(values) {
        // Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits.
        *quant = (value * inverse + crate::simd::ROUNDER).to_bits() as i8;
    }
    for (sum, half) in sums.iter_mut().zip(quants.as_chunks::<16>().0) {
        for &quant in half {
            *sum += i32::from(quant);
        }
    }
    let sums = [sums[0], sums[1], sums[0] + sums[1]];
    ByteGroup {
        quants: bytemuck::cast(quants),
        scale,
        sums: sums.map(|sum| sum as f32),
        starts: sums.map(|sum| -128 * sum),
    }
}
