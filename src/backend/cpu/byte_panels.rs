//! The product of quantized weights with several tokens, on a processor that has a [`Multiplier`].
//!
//! A stretch of two tiles is unpacked into the L1 cache. One kernel for all formats then passes over it with a few tokens
//! at a time. It does the arithmetic of [`super::kernels`] in the same order, so the results are the same bits.

use std::array::from_fn;
use std::marker::PhantomData;

use bytemuck::Zeroable;

use super::inputs::{ByteGroup, Inputs, Source};
use super::kernels::parts;
use super::mat_mul::{CACHED_INPUTS, Product, Weights};
use super::passes::{Ahead, LONGEST_STRETCH, Multiplier, PANEL, Pass, Sums};
use super::pool::{Block, Pool};
use crate::quant::{Dense, GROUP, Group, Quantized, Tile, Visitor};
use crate::simd::Simd;

/// A task has so few tokens that their inputs stay in the L2 cache, but this many to share the cost of unpacking.
const FEWEST_TOKENS: usize = 64;
const TASKS_A_THREAD: usize = 16;

type Stretch<S> = [[Group<S>; 2]; LONGEST_STRETCH];

impl<S: Simd> Product<'_, S> {
    /// Whether `rows` of the result share the weights enough to pay for unpacking them into memory.
    pub fn suits_byte_panels<M: Multiplier<S>>(&self, rows: usize) -> bool {
        let matrices = self.routing.experts.chunk_by(usize::eq).count().max(1);
        rows > M::TOO_FEW_TOKENS * matrices && self.weights.iter().all(|matrix| !matrix.format.is_dense())
    }

    pub fn run_in_byte_panels<M: Multiplier<S>>(
        &self,
        multiplier: M,
        pool: &Pool,
        input: &[f32],
        inputs: &mut Inputs,
        output: &mut [f32],
    ) {
        let source = self.source(input);
        // A row that goes to several experts is rounded once.
        inputs.set_byte_rows(self.simd, pool, Source { picks: &[], ..source });
        let width = output.len() / source.tokens();
        let height = (CACHED_INPUTS / source.width).clamp(FEWEST_TOKENS, M::MOST_TOKENS);
        let tops = self.routing.tops(source.tokens(), height, PANEL);
        let strips = (pool.threads() * TASKS_A_THREAD).div_ceil(tops.len() - 1);
        let edges = self.edges(width, width.div_ceil(strips).next_multiple_of(self.pair_width()));
        let inputs = &inputs.bytes;
        pool.fill_between(output, &self.routing.output_rows, &tops, &edges, |block| {
            multiplier.vectorize(
                #[inline(always)]
                || self.compute_byte_panels(multiplier, inputs, width, block),
            );
        });
    }

    #[inline(always)]
    fn compute_byte_panels<M: Multiplier<S>>(
        &self,
        multiplier: M,
        inputs: &[ByteGroup],
        width: usize,
        mut block: Block<'_, f32>,
    ) {
        let simd = self.simd;
        let tokens = block.rows();
        let columns = block.columns();
        let groups = self.op.weights[0].columns / GROUP;
        // The last token fills up the last panel.
        let padded = tokens.len().next_multiple_of(PANEL / 2);
        let row = |index: usize| {
            let token = (tokens.start + index).min(tokens.end - 1);
            &inputs[self.routing.input_rows.get(token).copied().unwrap_or(token) * groups..][..groups]
        };
        let rows: Vec<_> = (0..padded).map(row).collect();
        let mut sums = vec![[simd.splat(0.0); 2]; padded];
        let zeros = || Group::<S>::centered(simd, [simd.splat_word(0); 8], [simd.splat(0.0); 2], 0);
        let mut stretch: Stretch<S> = from_fn(|_| [zeros(), zeros()]);
        let mut scratch = M::Scratch::zeroed();
        for column in columns.clone().step_by(self.pair_width()) {
            let own = column..columns.end.min(column + self.pair_width());
            let pair = self.pair(&own, width, self.routing.expert(tokens.start));
            sums.fill([pair[0].start(simd), pair[1].start(simd)]);
            self.multiply_pair(multiplier, &pair, &rows, &mut stretch, &mut scratch, &mut sums);
            for (token, &sums) in tokens.clone().zip(&sums) {
                let results = &mut block.row(token)[column - columns.start..][..own.len()];
                self.store_pair(&pair, sums, token * width + column, results);
            }
        }
    }

    #[inline(always)]
    fn multiply_pair<M: Multiplier<S>>(
        &self,
        multiplier: M,
        pair: &[Weights<'_, S>; 2],
        rows: &[&[ByteGroup]],
        stretch: &mut Stretch<S>,
        scratch: &mut M::Scratch,
        sums: &mut [Sums<S>],
    ) {
        let simd = self.simd;
        let (unpack, halves, largest) = pair[0].format.visit(Select::<S, M>(PhantomData));
        let groups = rows[0].len();
        let length = pair[0].bytes.len();
        let stretch_bytes = length * M::STRETCH / groups;
        // The first panels each fetch a share of the next stretch, a few lines with every group.
        let fetching = rows.len().div_ceil(PANEL);
        let step = stretch_bytes.div_ceil(M::STRETCH * fetching).next_multiple_of(64);
        for (first, start) in (0..groups).step_by(M::STRETCH).zip((0..).step_by(stretch_bytes)) {
            let end = length.min(start + stretch_bytes);
            for (side, tile) in pair.iter().enumerate() {
                unpack(simd, multiplier, &tile.bytes[start..end], side, stretch);
            }
            let weights = &stretch[..M::STRETCH.min(groups - first)];
            let next = if end < length { end } else { self.pair_width() / S::LANES * length };
            for (panel, sums) in sums.chunks_mut(PANEL).enumerate() {
                let top = panel * PANEL;
                let later = |token: usize| match rows.get(top + PANEL + token) {
                    Some(row) => row.as_ptr().wrapping_add(first),
                    None => rows[token % rows.len()].as_ptr().wrapping_add(first + M::STRETCH),
                };
                let fetched = panel * weights.len() * step;
                let ahead = Ahead {
                    starts: [0, 1].map(|side| pair[side].bytes.as_ptr().wrapping_add(next + fetched)),
                    inputs: from_fn(later),
                    step: if fetched < stretch_bytes { step } else { 0 },
                };
                let pass = Pass { simd, weights, largest, rows: &rows[top..], first, ahead };
                match (halves, weights[0][0].zero.is_some()) {
                    (false, false) => pass.multiply::<M, false, false>(multiplier, scratch, sums),
                    (false, true) => pass.multiply::<M, false, true>(multiplier, scratch, sums),
                    (true, false) => pass.multiply::<M, true, false>(multiplier, scratch, sums),
                    (true, true) => pass.multiply::<M, true, true>(multiplier, scratch, sums),
                }
            }
        }
    }
}

/// Unpacks blocks of a tile into one side of a stretch.
type Unpack<S, M> = fn(S, M, &[u8], usize, &mut Stretch<S>);

/// Gives a format's [`Unpack`], its [`Quantized::HALVES`] and its [`Quantized::LARGEST`].
struct Select<S, M>(PhantomData<(S, M)>);

impl<S: Simd, M: Multiplier<S>> Visitor for Select<S, M> {
    type Output = (Unpack<S, M>, bool, u8);

    fn dense<B: Dense>(self) -> Self::Output {
        unreachable!("only quantized weights suit byte panels")
    }

    fn quantized<B: Quantized>(self) -> Self::Output {
        let unpack: Unpack<S, M> = |simd, multiplier, blocks, side, stretch| {
            multiplier.vectorize(
                #[inline(always)]
                || unpack::<S, M, B>(simd, multiplier, blocks, side, stretch),
            );
        };
        (unpack, B::HALVES, B::LARGEST)
    }
}

#[inline(always)]
fn unpack<S: Simd, M: Multiplier<S>, B: Quantized>(
    simd: S,
    multiplier: M,
    blocks: &[u8],
    side: usize,
    stretch: &mut Stretch<S>,
) {
    const { assert!((M::STRETCH * GROUP).is_multiple_of(B::VALUES)) };
    for (bytes, targets) in
        blocks.chunks_exact(B::BYTES * S::LANES).zip(stretch.chunks_exact_mut(B::VALUES / GROUP))
    {
        for (group, targets) in targets.iter_mut().enumerate() {
            let Group { quants, scales, zero, offsets } = B::unpack(Tile { simd, bytes }, group);
            let target = &mut targets[side];
            (target.quants, target.zero) = multiplier.arrange(quants, zero, B::LARGEST);
            for part in 0..parts(B::HALVES) {
                target.scales[part] = scales[part];
                if zero.is_none() {
                    target.offsets[part] = offsets[part];
                }
            }
        }
    }
}
