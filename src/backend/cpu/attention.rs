//! Attention over KV pages.
//!
//! The context is cut into stretches at fixed positions. Each gives a partial softmax, and these merge in
//! order, so the result is the same bits however the work is shared out.

use std::ops::Range;

use super::cache::Pages;
use super::pool::Pool;
use super::rows::{self, HeadReader};
use super::scores::{QUERIES, score, tile_width, weigh, weigh_keys};
use crate::graph::{Attention, Batch, PAGE, Span, Unary};
use crate::simd::Simd;

const STRETCH: usize = 8 * PAGE;
const TOKENS_A_TASK: usize = 16;

pub(super) struct Attend<'a, S> {
    pub simd: S,
    pub op: &'a Attention,
    pub batch: &'a Batch,
    pub queries: HeadReader<'a>,
    pub pages: &'a Pages,
    pub window: Option<usize>,
    /// The value of [`Sparse::chosen`](crate::graph::Sparse::chosen), if there is one.
    pub chosen: &'a [f32],
}

/// What a quad of queries sees of a stretch.
struct Seen {
    ranges: [Range<usize>; QUERIES],
    /// Where attention is sparse: for each query and page, a bit for each position.
    bits: Option<[[u32; STRETCH / PAGE]; QUERIES]>,
}

impl Seen {
    /// From the first position that any sees to the last.
    #[inline(always)]
    fn any(&self) -> Range<usize> {
        self.ranges[0].start..self.ranges[QUERIES - 1].end
    }

    #[inline(always)]
    fn has_page(&self, page: usize) -> bool {
        self.bits.as_ref().is_none_or(|bits| bits.iter().any(|own| own[page] != 0))
    }

    #[inline(always)]
    fn pages(&self) -> impl Iterator<Item = usize> {
        (self.any().start / PAGE..self.any().end.div_ceil(PAGE)).filter(|&page| self.has_page(page))
    }
}

impl<S: Simd> Attend<'_, S> {
    pub fn run(&self, pool: &Pool, output: &mut [f32]) {
        let size = self.pages.shape.sizes[1];
        let edges: Vec<usize> = (0..=self.pages.shape.heads).map(|head| head * self.group() * size).collect();
        let tokens = self.batch.tokens.len();
        if tokens < TOKENS_A_TASK {
            return self.run_by_stretch(pool, output);
        }
        pool.fill(output, TOKENS_A_TASK, &edges, |mut block| {
            let head = block.columns().start / (self.group() * size);
            for span in &self.batch.spans {
                let tokens = span.rows.start.max(block.rows().start)..span.rows.end.min(block.rows().end);
                if tokens.is_empty() {
                    continue;
                }
                let mut partials = vec![0.0; tokens.len() * self.group() * self.partial_size()];
                self.attend(span, tokens.clone(), head, self.stretches(span, &tokens), &mut partials);
                for (token, partials) in tokens.zip(partials.chunks(self.group() * self.partial_size())) {
                    self.conclude(head * self.group(), partials, block.row(token));
                }
            }
        });
    }

    /// With few tokens, each stretch is a task of its own.
    fn run_by_stretch(&self, pool: &Pool, output: &mut [f32]) {
        let mut tasks = vec![];
        for (token, (span, _)) in self.batch.positions().enumerate() {
            tasks.extend(self.stretches(span, &(token..token + 1)).map(|stretch| (span, token, stretch)));
        }
        let strip = self.group() * self.partial_size();
        let edges: Vec<usize> = (0..=self.pages.shape.heads).map(|head| head * strip).collect();
        let width = self.op.query.count * self.partial_size();
        let mut partials = vec![0.0; tasks.len() * width];
        pool.fill(&mut partials, 1, &edges, |mut block| {
            let task = block.rows().start;
            let head = block.columns().start / strip;
            let (span, token, stretch) = tasks[task];
            self.attend(span, token..token + 1, head, stretch..stretch + 1, block.row(task));
        });
        let outputs = output.chunks_mut(self.op.query.count * self.pages.shape.sizes[1]);
        let mut rest = partials.as_mut_slice();
        for (stretches, output) in tasks.chunk_by(|a, b| a.1 == b.1).zip(outputs) {
            let own;
            (own, rest) = rest.split_at_mut(stretches.len() * width);
            let (first, later) = own.split_at_mut(width);
            for (index, partial) in later.chunks(self.partial_size()).enumerate() {
                merge(
                    &mut first[index % self.op.query.count * self.partial_size()..][..partial.len()],
                    partial,
                );
            }
            self.conclude(0, first, output);
        }
    }

    /// Query heads for each of the cache's.
    #[inline(always)]
    fn group(&self) -> usize {
        self.op.query.count / self.pages.shape.heads
    }

    /// A partial softmax is the largest score, the sum of weights, then the weighted sum of values.
    #[inline(always)]
    fn partial_size(&self) -> usize {
        2 + self.pages.padded_size
    }

    #[inline(always)]
    fn visible(&self, span: &Span, token: usize) -> Range<usize> {
        span.attended(span.position(token), self.window)
    }

    fn stretches(&self, span: &Span, tokens: &Range<usize>) -> Range<usize> {
        self.visible(span, tokens.start).start / STRETCH
            ..self.visible(span, tokens.end - 1).end.div_ceil(STRETCH)
    }

    fn conclude(&self, first_head: usize, partials: &[f32], output: &mut [f32]) {
        let pairs = partials.chunks(self.partial_size()).zip(output.chunks_mut(self.pages.shape.sizes[1]));
        for (head, (partial, output)) in (first_head..).zip(pairs) {
            let sink = self.op.scores.sinks.as_ref().map_or(0.0, |sinks| (sinks[head] - partial[0]).exp());
            let inverse = 1.0 / (partial[1] + sink);
            output.iter_mut().zip(&partial[2..]).for_each(|(output, sum)| *output = sum * inverse);
        }
    }

    /// Merges `stretches` into zeroed `partials`: one for each token and each query head of `head`.
    fn attend(
        &self,
        span: &Span,
        tokens: Range<usize>,
        head: usize,
        stretches: Range<usize>,
        partials: &mut [f32],
    ) {
        let group = self.group();
        let size = self.op.query.size;
        let partial_size = self.partial_size();
        let count = tokens.len() * group;
        let mut queries = vec![0.0; count.next_multiple_of(QUERIES) * size];
        let mut fresh = vec![0.0; QUERIES * partial_size];
        let mut weights = [[0.0; STRETCH]; QUERIES];
        self.simd.vectorize(
            #[inline(always)]
            || {
                for (index, query) in queries.chunks_exact_mut(size).take(count).enumerate() {
                    self.queries.read(
                        self.simd,
                        tokens.start + index / group,
                        head * group + index % group,
                        query,
                    );
                    query.iter_mut().for_each(|value| *value *= self.op.scores.scale);
                }
                for stretch in stretches {
                    let quads =
                        queries.chunks(QUERIES * size).zip(partials.chunks_mut(QUERIES * partial_size));
                    for (quad, (queries, partials)) in quads.enumerate() {
                        let token =
                            |query: usize| tokens.start + (quad * QUERIES + query).min(count - 1) / group;
                        let seen = self.seen(span, std::array::from_fn(token), stretch * STRETCH);
                        let pages = &span.pages[self.pages.shape.group][stretch * STRETCH / PAGE..];
                        if quad == 0 {
                            for page in seen.pages() {
                                self.prefetch(pages[page] as usize, head);
                            }
                        }
                        self.attend_stretch(queries, &seen, pages, head, &mut weights, &mut fresh);
                        for (partial, fresh) in
                            partials.chunks_mut(partial_size).zip(fresh.chunks(partial_size))
                        {
                            merge(partial, fresh);
                        }
                    }
                }
            },
        );
    }

    /// Of the stretch from `start`, by a token for each query.
    #[inline(always)]
    fn seen(&self, span: &Span, tokens: [usize; QUERIES], start: usize) -> Seen {
        let bits = self.op.scores.sparse.map(|sparse| {
            let count = self.chosen.len() / self.batch.tokens.len();
            tokens.map(|token| {
                let mut bits = [0u32; STRETCH / PAGE];
                let runs = sparse.attended(
                    &self.chosen[token * count..][..count],
                    span.position(token),
                    start..self.visible(span, token).end,
                );
                for run in runs.take_while(|run| run.start < start + STRETCH) {
                    within(run, start, STRETCH).for_each(|at| bits[at / PAGE] |= 1 << (at % PAGE));
                }
                bits
            })
        });
        Seen { ranges: tokens.map(|token| within(self.visible(span, token), start, STRETCH)), bits }
    }

    /// Pages lie anywhere, so the processor cannot foresee them, and would wait for each in turn.
    #[inline(always)]
    fn prefetch(&self, page: usize, head: usize) {
        self.pages.keys(page, head).prefetch(self.simd);
        self.pages.values(page, head).prefetch(self.simd);
    }

    /// The partial softmax of each query over the positions of one stretch that it has `seen`.
    #[inline(always)]
    fn attend_stretch(
        &self,
        queries: &[f32],
        seen: &Seen,
        pages: &[u32],
        head: usize,
        weights: &mut [[f32; STRETCH]; QUERIES],
        partials: &mut [f32],
    ) {
        let simd = self.simd;
        let size = self.op.query.size;
        let tile = tile_width::<S>();
        let any = seen.any();
        let scored = any.start / tile * tile..any.end.next_multiple_of(tile);
        let query_rows = std::array::from_fn(|query| &queries[query * size..][..size]);
        for start in scored.clone().step_by(tile).filter(|start| seen.has_page(start / PAGE)) {
            let keys = self.pages.keys(pages[start / PAGE] as usize, head);
            let mut scores = score(simd, query_rows, keys, start % PAGE);
            if let Some(cap) = self.op.scores.soft_cap {
                for score in scores.as_flattened_mut() {
                    *score = rows::unary(simd, Unary::SoftCap(cap), *score);
                }
            }
            for (scores, weights) in scores.into_iter().zip(&mut *weights) {
                store_tile(simd, scores, &mut weights[start..]);
            }
        }
        for (weights, bits) in weights.iter_mut().zip(seen.bits.iter().flatten()) {
            for at in scored.clone().filter(|at| bits[at / PAGE] >> (at % PAGE) & 1 == 0) {
                weights[at] = f32::NEG_INFINITY;
            }
        }
        for ((weights, seen), partial) in
            weights.iter_mut().zip(&seen.ranges).zip(partials.chunks_mut(self.partial_size()))
        {
            // This also hides whatever a page holds beyond its last written position.
            weights[scored.start..seen.start].fill(f32::NEG_INFINITY);
            weights[seen.end..scored.end].fill(f32::NEG_INFINITY);
            partial[0] = rows::largest(simd, &weights[scored.clone()]).max(f32::MIN);
            let mut sums = simd.splat(0.0);
            for scores in weights[scored.clone()].chunks_exact_mut(S::LANES) {
                let weights = simd.exp(simd.sub(simd.load(scores), simd.splat(partial[0])));
                simd.store(weights, scores);
                sums = simd.add(sums, weights);
            }
            partial[1] = S::lanes(&sums).iter().sum();
        }
        if self.pages.shape.values_in_keys {
            return self.sum_keys(seen, pages, head, weights, partials);
        }
        for column in (0..self.pages.padded_size).step_by(tile) {
            let mut sums = [[simd.splat(0.0); 2]; QUERIES];
            for page in seen.pages() {
                let filled = within(any.clone(), page * PAGE, PAGE);
                let values = self.pages.values(pages[page] as usize, head);
                let weights = std::array::from_fn(|query| &weights[query][page * PAGE..][filled.clone()]);
                weigh(simd, weights, values, filled, [column, self.pages.padded_size], &mut sums);
            }
            for (sums, partial) in sums.into_iter().zip(partials.chunks_mut(self.partial_size())) {
                store_tile(simd, sums, &mut partial[2 + column..]);
            }
        }
    }

    /// The weighted sums of values that are the keys' last columns.
    #[inline(always)]
    fn sum_keys(
        &self,
        seen: &Seen,
        pages: &[u32],
        head: usize,
        weights: &[[f32; STRETCH]; QUERIES],
        partials: &mut [f32],
    ) {
        let [key_size, size] = self.pages.shape.sizes;
        let mut kept = [0; STRETCH];
        kept[seen.any()].fill(u32::MAX);
        let operands = |page: usize| {
            let weights = weights.each_ref().map(|own| &own.as_chunks::<PAGE>().0[page]);
            (weights, self.pages.keys(pages[page] as usize, head), &kept.as_chunks::<PAGE>().0[page])
        };
        let operands: Vec<_> = seen.pages().map(operands).collect();
        for column in (0..size).step_by(2) {
            let columns = [column, (column + 1).min(size - 1)].map(|own| key_size - size + own);
            let mut sums = [[self.simd.splat(0.0); 2]; QUERIES];
            for &(weights, keys, kept) in &operands {
                weigh_keys(self.simd, weights, keys, kept, columns, &mut sums);
            }
            for (sums, partial) in sums.into_iter().zip(partials.chunks_mut(self.partial_size())) {
                partial[2 + column] = rows::total::<S>(sums[0]);
                partial[3 + column] = rows::total::<S>(sums[1]);
            }
        }
    }
}

/// The part of `range` among the `length` positions from `start`, counted from there.
#[inline(always)]
fn within(range: Range<usize>, start: usize, length: usize) -> Range<usize> {
    range.start.saturating_sub(start).min(length)..range.end.saturating_sub(start).min(length)
}

#[inline(always)]
fn store_tile<S: Simd>(simd: S, tile: [S::Floats; 2], target: &mut [f32]) {
    simd.store(tile[0], target);
    simd.store(tile[1], &mut target[S::LANES..]);
}

/// Merges two partial softmaxes. A sum of weights of 0 marks an empty one.
#[inline(always)]
fn merge(partial: &mut [f32], other: &[f32]) {
    if partial[1] == 0.0 {
        return partial.copy_from_slice(other);
    }
    if other[1] == 0.0 {
        return;
    }
    let largest = partial[0].max(other[0]);
    let own_factor = (partial[0] - largest).exp();
    let other_factor = (other[0] - largest).exp();
    partial[0] = largest;
    for (own, other) in partial[1..].iter_mut().zip(&other[1..]) {
        *own = *own * own_factor + other * other_factor;
    }
}
