//! Attention over KV pages.
//!
//! The context is cut into stretches at fixed positions. Each gives a partial softmax, and these merge in
//! order, so the result is the same bits however the work is shared out.

use std::ops::Range;

use super::cache::Pages;
use super::pool::Pool;
use super::rows::{self, HeadReader};
use super::scores::{QUERIES, put_query, score, tile_width, weigh, weigh_keys};
use crate::graph::{Attention, Batch, PAGE, Span, Unary};
use crate::simd::{MAX_LANES, Simd};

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

/// A value for each page of a stretch, each of some queries, and each position.
type Weights<const N: usize> = [[[f32; PAGE]; N]; STRETCH / PAGE];

#[repr(align(64))]
struct CacheLines<T>(T);

/// What some queries see of a stretch.
struct Seen<const N: usize> {
    ranges: [Range<usize>; N],
    /// Where attention is sparse: for each query and page, a bit for each position.
    bits: Option<[[u32; STRETCH / PAGE]; N]>,
}

/// Pages lie anywhere, so the processor cannot foresee them. While it reads a page's keys it is told of the values, and
/// while it reads those, of the `next` keys.
struct Stretch<'a> {
    pages: &'a [u32],
    head: usize,
    next: [*const u8; STRETCH / PAGE],
}

impl<const N: usize> Seen<N> {
    /// From the first position that any sees to the last.
    #[inline(always)]
    fn any(&self) -> Range<usize> {
        self.ranges[0].start..self.ranges[N - 1].end
    }

    #[inline(always)]
    fn has_page(&self, page: usize) -> bool {
        self.bits.as_ref().is_none_or(|bits| bits.iter().any(|own| own[page] != 0))
    }

    #[inline(always)]
    fn pages(&self) -> impl Iterator<Item = usize> {
        (self.any().start / PAGE..self.any().end.div_ceil(PAGE)).filter(|&page| self.has_page(page))
    }

    /// Takes out the scores that a query does not see. That includes whatever a page holds beyond its last position.
    #[inline(always)]
    fn hide(&self, page: usize, scores: &mut [[f32; PAGE]; N]) {
        for (query, scores) in scores.iter_mut().enumerate() {
            let seen = within(self.ranges[query].clone(), page * PAGE, PAGE);
            if seen.len() < PAGE {
                scores[..seen.start].fill(f32::NEG_INFINITY);
                scores[seen.end..].fill(f32::NEG_INFINITY);
            }
            if let Some(bits) = &self.bits {
                (0..PAGE)
                    .filter(|at| bits[query][page] >> at & 1 == 0)
                    .for_each(|at| scores[at] = f32::NEG_INFINITY);
            }
        }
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
        // Twice the sums fit only AVX-512's registers.
        if S::LANES == MAX_LANES && tokens.len() * self.group() > QUERIES {
            self.attend_in::<{ 2 * QUERIES }>(span, tokens, head, stretches, partials);
        } else {
            self.attend_in::<QUERIES>(span, tokens, head, stretches, partials);
        }
    }

    /// With `N` queries at a time, which changes no result.
    fn attend_in<const N: usize>(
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
        let mut query = vec![0.0; size];
        let mut queries = vec![[0.0; N]; count.div_ceil(N) * size];
        let mut fresh = vec![0.0; N * partial_size];
        let mut weights = CacheLines([[[0.0; PAGE]; N]; STRETCH / PAGE]);
        self.simd.vectorize(
            #[inline(always)]
            || {
                for index in 0..count {
                    self.queries.read(
                        self.simd,
                        tokens.start + index / group,
                        head * group + index % group,
                        &mut query,
                    );
                    put_query(&mut queries, index, &query, self.op.scores.scale);
                }
                for index in stretches.clone() {
                    let stretch = self.stretch(span, index, head, stretches.len() == 1);
                    let runs = queries.chunks(size).zip(partials.chunks_mut(N * partial_size));
                    for (run, (queries, partials)) in runs.enumerate() {
                        let token = |query: usize| tokens.start + (run * N + query).min(count - 1) / group;
                        let seen = self.seen(span, std::array::from_fn(token), index * STRETCH);
                        if seen.any().is_empty() {
                            continue;
                        }
                        self.weigh_stretch(queries, &seen, &stretch, &mut weights.0, &mut fresh);
                        if self.pages.shape.values_in_keys {
                            self.sum_keys(&seen, &stretch, &weights.0, &mut fresh);
                        } else {
                            self.sum_values(&seen, &stretch, &weights.0, &mut fresh);
                        }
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

    /// After one that is a task of its own, this thread most likely takes the next head.
    #[inline(always)]
    fn stretch<'a>(&self, span: &'a Span, index: usize, head: usize, is_a_task: bool) -> Stretch<'a> {
        let pages = &span.pages[self.pages.shape.group][index * STRETCH / PAGE..];
        let (skipped, next_head) = match is_a_task {
            true if head + 1 < self.pages.shape.heads => (0, head + 1),
            true => (STRETCH / PAGE, 0),
            false => (STRETCH / PAGE, head),
        };
        let address =
            |page: usize| self.pages.address_of_keys(pages[(skipped + page).min(pages.len() - 1)], next_head);
        Stretch { pages, head, next: std::array::from_fn(address) }
    }

    /// Of the stretch from `start`, by a token for each query.
    #[inline(always)]
    fn seen<const N: usize>(&self, span: &Span, tokens: [usize; N], start: usize) -> Seen<N> {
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

    /// Each query's weights for the positions that it has `seen`, and the first two values of its partial softmax.
    #[inline(always)]
    fn weigh_stretch<const N: usize>(
        &self,
        queries: &[[f32; N]],
        seen: &Seen<N>,
        stretch: &Stretch<'_>,
        weights: &mut Weights<N>,
        partials: &mut [f32],
    ) {
        let simd = self.simd;
        let mut largest = [simd.splat(f32::MIN); N];
        for page in seen.pages() {
            let keys = self.pages.keys(stretch.pages[page] as usize, stretch.head);
            let ahead = match self.pages.shape.values_in_keys {
                true => stretch.next[page],
                false => self.pages.values(stretch.pages[page] as usize, stretch.head).start(),
            };
            let weights = &mut weights[page];
            for start in (0..PAGE).step_by(tile_width::<S>()) {
                for (scores, weights) in
                    score(simd, queries, keys, start, ahead).into_iter().zip(&mut *weights)
                {
                    store_tile(simd, scores, &mut weights[start..]);
                }
            }
            if let Some(cap) = self.op.scores.soft_cap {
                for scores in weights.as_flattened_mut().chunks_exact_mut(S::LANES) {
                    simd.store(rows::unary(simd, Unary::SoftCap(cap), simd.load(scores)), scores);
                }
            }
            seen.hide(page, weights);
            for (largest, weights) in largest.iter_mut().zip(&*weights) {
                for scores in weights.chunks_exact(S::LANES) {
                    *largest = simd.max(simd.load(scores), *largest);
                }
            }
        }
        for (query, partial) in partials.chunks_exact_mut(self.partial_size()).enumerate().take(N) {
            let peak = rows::largest_lane::<S>(largest[query]);
            let mut sums = simd.splat(0.0);
            for page in seen.pages() {
                for scores in weights[page][query].chunks_exact_mut(S::LANES) {
                    let weights = simd.exp(simd.sub(simd.load(scores), simd.splat(peak)));
                    simd.store(weights, scores);
                    sums = simd.add(sums, weights);
                }
            }
            partial[0] = peak;
            partial[1] = rows::total::<S>(sums);
        }
    }

    /// The weighted sums of values, which complete the partial softmaxes.
    #[inline(always)]
    fn sum_values<const N: usize>(
        &self,
        seen: &Seen<N>,
        stretch: &Stretch<'_>,
        weights: &Weights<N>,
        partials: &mut [f32],
    ) {
        let simd = self.simd;
        let width = self.pages.padded_size;
        for column in (0..width).step_by(tile_width::<S>()) {
            let mut sums = [[simd.splat(0.0); 2]; N];
            for page in seen.pages() {
                let filled = within(seen.any(), page * PAGE, PAGE);
                let values = self.pages.values(stretch.pages[page] as usize, stretch.head);
                weigh(simd, &weights[page], values, filled, [column, width], stretch.next[page], &mut sums);
            }
            for (query, sums) in sums.into_iter().enumerate() {
                store_tile(simd, sums, &mut partials[query * self.partial_size() + 2 + column..]);
            }
        }
    }

    /// The same for values that are the keys' last columns.
    #[inline(always)]
    fn sum_keys<const N: usize>(
        &self,
        seen: &Seen<N>,
        stretch: &Stretch<'_>,
        weights: &Weights<N>,
        partials: &mut [f32],
    ) {
        let [key_size, size] = self.pages.shape.sizes;
        let mut kept = [0; STRETCH];
        kept[seen.any()].fill(u32::MAX);
        let operands = |page: usize| {
            let keys = self.pages.keys(stretch.pages[page] as usize, stretch.head);
            (&weights[page], keys, &kept.as_chunks::<PAGE>().0[page])
        };
        let operands: Vec<_> = seen.pages().map(operands).collect();
        for column in (0..size).step_by(2) {
            let columns = [column, (column + 1).min(size - 1)].map(|own| key_size - size + own);
            let mut sums = [[self.simd.splat(0.0); 2]; N];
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
    // The larger of the two needs no factor.
    let factor = (-(partial[0] - other[0]).abs()).exp();
    let (own_factor, other_factor) = if partial[0] < other[0] { (factor, 1.0) } else { (1.0, factor) };
    partial[0] = partial[0].max(other[0]);
    for (own, other) in partial[1..].iter_mut().zip(&other[1..]) {
        *own = *own * own_factor + other * other_factor;
    }
}
