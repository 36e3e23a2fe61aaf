//! The product of quantized weights with several tokens, on a processor that has [`Dots`].
//!
//! A stretch of two tiles is unpacked into the L1 cache. One kernel for all formats then passes over it with a few tokens
//! at a time. It does the arithmetic of [`super::kernels`] in the same order, so the results are the same bits.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use super::inputs::{ByteGroup, Inputs, Source};
use super::kernels::{add_group, part_of, parts};
use super::mat_mul::{CACHED_INPUTS, Product, Weights};
use super::pool::{Block, Pool};
use crate::quant::{Dense, GROUP, Group, Quantized, Tile, Visitor};
use crate::simd::{Dots, Extension, Simd};

/// With two tiles, they give as many independent sums as two units with a latency of four can take.
const PANEL: usize = 4;
/// The groups of a stretch: whole blocks of any format, which leave half of the L1 cache free.
const STRETCH: usize = 16;
/// A task has so many tokens that their inputs stay in the L2 cache, but enough to share the cost of unpacking.
const HEIGHTS: RangeInclusive<usize> = 64..=128;
const TASKS_A_THREAD: usize = 16;

type Stretch<S> = [[Group<S>; 2]; STRETCH];
type Sums<S> = [<S as Simd>::Floats; 2];

impl<S: Simd> Product<'_, S> {
    /// Whether `rows` of the result share the weights enough to pay for unpacking them into memory.
    pub fn suits_byte_panels(&self, rows: usize) -> bool {
        let matrices = self.routing.experts.chunk_by(usize::eq).count().max(1);
        rows > PANEL * matrices && self.weights.iter().all(|matrix| !matrix.format.is_dense())
    }

    pub fn run_in_byte_panels(
        &self,
        dots: S::Dots,
        pool: &Pool,
        input: &[f32],
        inputs: &mut Inputs,
        output: &mut [f32],
    ) {
        let source = self.source(input);
        // A row that goes to several experts is rounded once.
        inputs.set_byte_rows(self.simd, pool, Source { picks: &[], ..source });
        let width = output.len() / source.tokens();
        let height = (CACHED_INPUTS / source.width).clamp(*HEIGHTS.start(), *HEIGHTS.end());
        let tops = self.routing.tops(source.tokens(), height, PANEL);
        let strips = (pool.threads() * TASKS_A_THREAD).div_ceil(tops.len() - 1);
        let edges = self.edges(width, width.div_ceil(strips).next_multiple_of(self.pair_width()));
        let inputs = &inputs.bytes;
        pool.fill_between(output, &self.routing.output_rows, &tops, &edges, |block| {
            dots.vectorize(
                #[inline(always)]
                || self.compute_byte_panels(dots, inputs, width, block),
            );
        });
    }

    #[inline(always)]
    fn compute_byte_panels(
        &self,
        dots: S::Dots,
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
        for column in columns.clone().step_by(self.pair_width()) {
            let own = column..columns.end.min(column + self.pair_width());
            let pair = self.pair(&own, width, self.routing.expert(tokens.start));
            sums.fill([pair[0].start(simd), pair[1].start(simd)]);
            self.multiply_pair(dots, &pair, &rows, &mut stretch, &mut sums);
            for (token, &sums) in tokens.clone().zip(&sums) {
                let results = &mut block.row(token)[column - columns.start..][..own.len()];
                self.store_pair(&pair, sums, token * width + column, results);
            }
        }
    }

    #[inline(always)]
    fn multiply_pair(
        &self,
        dots: S::Dots,
        pair: &[Weights<'_, S>; 2],
        rows: &[&[ByteGroup]],
        stretch: &mut Stretch<S>,
        sums: &mut [Sums<S>],
    ) {
        let simd = self.simd;
        let (unpack, halves) = pair[0].format.visit(Select::<S>(PhantomData));
        let groups = rows[0].len();
        let length = pair[0].bytes.len();
        let stretch_bytes = length * STRETCH / groups;
        // The first panels each fetch a share of the next stretch, a few lines with every group.
        let fetching = rows.len().div_ceil(PANEL);
        let step = stretch_bytes.div_ceil(STRETCH * fetching).next_multiple_of(64);
        for (first, start) in (0..groups).step_by(STRETCH).zip((0..).step_by(stretch_bytes)) {
            let end = length.min(start + stretch_bytes);
            for (side, tile) in pair.iter().enumerate() {
                unpack(simd, dots, &tile.bytes[start..end], side, stretch);
            }
            let weights = &stretch[..STRETCH.min(groups - first)];
            let next = if end < length { end } else { self.pair_width() / S::LANES * length };
            for (panel, sums) in sums.chunks_mut(PANEL).enumerate() {
                let top = panel * PANEL;
                let later = |token: usize| match rows.get(top + PANEL + token) {
                    Some(row) => row.as_ptr().wrapping_add(first),
                    None => rows[token % rows.len()].as_ptr().wrapping_add(first + STRETCH),
                };
                let fetched = panel * weights.len() * step;
                let ahead = Ahead {
                    starts: [0, 1].map(|side| pair[side].bytes.as_ptr().wrapping_add(next + fetched)),
                    inputs: from_fn(later),
                    step: if fetched < stretch_bytes { step } else { 0 },
                };
                let pass = Pass { simd, dots, weights, rows: &rows[top..], first, ahead };
                match (halves, weights[0][0].zero.is_some()) {
                    (false, false) => pass.multiply::<false, false>(sums),
                    (false, true) => pass.multiply::<false, true>(sums),
                    (true, false) => pass.multiply::<true, false>(sums),
                    (true, true) => pass.multiply::<true, true>(sums),
                }
            }
        }
    }
}

/// What to prefetch with every group: `step` bytes of each tile, and a group of each of the next panel's tokens.
struct Ahead {
    inputs: [*const ByteGroup; PANEL],
    starts: [*const u8; 2],
    step: usize,
}

/// A panel of tokens over a stretch.
struct Pass<'a, S: Simd> {
    simd: S,
    dots: S::Dots,
    weights: &'a [[Group<S>; 2]],
    rows: &'a [&'a [ByteGroup]],
    /// The stretch's first group.
    first: usize,
    ahead: Ahead,
}

impl<S: Simd> Pass<'_, S> {
    #[inline(always)]
    fn multiply<const HALVES: bool, const CENTERED: bool>(self, sums: &mut [Sums<S>]) {
        match sums.as_mut_array() {
            Some(sums) => self.multiply_tokens::<PANEL, HALVES, CENTERED>(sums),
            None => self.multiply_tokens::<{ PANEL / 2 }, HALVES, CENTERED>(
                sums.as_mut_array().expect("half a panel"),
            ),
        }
    }

    #[inline(always)]
    fn multiply_tokens<const TOKENS: usize, const HALVES: bool, const CENTERED: bool>(
        self,
        results: &mut [Sums<S>; TOKENS],
    ) {
        let Self { simd, dots, weights, rows, first, ahead } = self;
        let rows: [_; TOKENS] = from_fn(|token| &rows[token][first..][..weights.len()]);
        let mut sums = *results;
        for (group, weights) in weights.iter().enumerate() {
            for line in (0..ahead.step).step_by(64) {
                for start in ahead.starts {
                    simd.prefetch(start.wrapping_add(group * ahead.step + line), 64);
                }
            }
            for start in ahead.inputs {
                simd.prefetch(start.wrapping_add(group).cast(), 1);
            }
            let inputs: [_; TOKENS] = from_fn(|token| &rows[token][group]);
            let mut products = [[[simd.splat_word(0); 2]; TOKENS]; 2];
            for (part, products) in products.iter_mut().enumerate().take(parts(HALVES)) {
                let (words, which) = part_of(HALVES, part);
                *products = dots.dots(
                    from_fn(|token| if CENTERED { inputs[token].starts[which] } else { 0 }),
                    [&weights[0].quants[words.clone()], &weights[1].quants[words.clone()]],
                    from_fn(|token| &inputs[token].quants[words.clone()]),
                );
            }
            for token in 0..TOKENS {
                for side in 0..2 {
                    let dots =
                        [simd.to_floats(products[0][token][side]), simd.to_floats(products[1][token][side])];
                    sums[token][side] = add_group(
                        simd,
                        HALVES,
                        CENTERED,
                        &weights[side],
                        inputs[token],
                        dots,
                        sums[token][side],
                    );
                }
            }
        }
        *results = sums;
    }
}

/// Unpacks blocks of a tile into one side of a stretch.
type Unpack<S> = fn(S, <S as Simd>::Dots, &[u8], usize, &mut Stretch<S>);

/// Gives a format's [`Unpack`] and its [`Quantized::HALVES`].
struct Select<S>(PhantomData<S>);

impl<S: Simd> Visitor for Select<S> {
    type Output = (Unpack<S>, bool);

    fn dense<B: Dense>(self) -> Self::Output {
        unreachable!("only quantized weights suit byte panels")
    }

    fn quantized<B: Quantized>(self) -> Self::Output {
        let unpack: Unpack<S> = |simd, dots, blocks, side, stretch| {
            dots.vectorize(
                #[inline(always)]
                || unpack::<S, B>(simd, dots, blocks, side, stretch),
            );
        };
        (unpack, B::HALVES)
    }
}

#[inline(always)]
fn unpack<S: Simd, B: Quantized>(
    simd: S,
    dots: S::Dots,
    blocks: &[u8],
    side: usize,
    stretch: &mut Stretch<S>,
) {
    const { assert!((STRETCH * GROUP).is_multiple_of(B::VALUES)) };
    for (bytes, targets) in
        blocks.chunks_exact(B::BYTES * S::LANES).zip(stretch.chunks_exact_mut(B::VALUES / GROUP))
    {
        for (group, targets) in targets.iter_mut().enumerate() {
            let Group { quants, scales, zero, offsets } = B::unpack(Tile { simd, bytes }, group);
            let target = &mut targets[side];
            // Every zero becomes 128, so that one of `ByteGroup::starts` serves all formats.
            target.quants = dots.arrange(quants, zero.map_or(0, |zero| 128 - zero));
            target.zero = zero.and(Some(128));
            for part in 0..parts(B::HALVES) {
                target.scales[part] = scales[part];
                if zero.is_none() {
                    target.offsets[part] = offsets[part];
                }
            }
        }
    }
}
