//! Attention over a step's own keys and values, in f32.
//!
//! A vector's lanes are queries, so the softmax needs no step across lanes, and a text of any length wastes less than
//! one vector. Keys come a stretch at a time, so a task's memory does not grow with the text.

use std::array::from_fn;
use std::ops::Range;

use super::pool::{Block, Pool};
use super::rows::HeadReader;
use crate::graph::{Attention, Batch, Span, Unary};
use crate::simd::{MAX_LANES, Simd};

/// The queries that share one copy of a stretch.
const QUERIES_A_TASK: usize = 256;
const STRETCH: usize = 128;
/// Keys, or columns of values, whose sums are in registers at once.
const RUN: usize = 8;
const TASKS_A_THREAD: usize = 4;

pub(super) struct Cacheless<'a, S> {
    pub simd: S,
    pub op: &'a Attention,
    pub batch: &'a Batch,
    pub queries: HeadReader<'a>,
    pub keys: HeadReader<'a>,
    pub values: HeadReader<'a>,
    pub window: Option<usize>,
}

/// A vector's worth of queries, with their running softmax.
struct Tile<S: Simd> {
    /// By column, and scaled.
    queries: Vec<S::Floats>,
    /// The weighted sum of values, by column.
    sums: Vec<[S::Floats; RUN]>,
    largest: S::Floats,
    total: S::Floats,
}

/// Some keys and values of one head.
struct Stretch {
    positions: Range<usize>,
    /// By run of positions, then column.
    keys: Vec<[f32; RUN]>,
    /// By run of columns, then position.
    values: Vec<[f32; RUN]>,
    /// Room for one head.
    head: Vec<f32>,
}

impl<S: Simd> Cacheless<'_, S> {
    pub fn run(&self, pool: &Pool, output: &mut [f32]) {
        let firsts = self.batch.spans.iter().flat_map(|span| span.rows.clone().step_by(QUERIES_A_TASK));
        let tops: Vec<usize> = firsts.chain([self.batch.tokens.len()]).collect();
        let heads = self.op.query.count;
        let size = self.values.heads.size;
        let strips = (TASKS_A_THREAD * pool.threads()).div_ceil(tops.len() - 1);
        let edges: Vec<usize> =
            (0..heads).step_by(heads.div_ceil(strips)).chain([heads]).map(|head| head * size).collect();
        pool.fill_between(output, &[], &tops, &edges, |block| {
            self.simd.vectorize(
                #[inline(always)]
                || self.fill(block),
            );
        });
    }

    #[inline(always)]
    fn fill(&self, mut block: Block<'_, f32>) {
        let rows = block.rows();
        let columns = block.columns();
        let zero = self.simd.splat(0.0);
        let span = &self.batch.spans[self.batch.spans.partition_point(|span| span.rows.end <= rows.start)];
        let key_size = self.keys.heads.size;
        let value_size = self.values.heads.size;
        let seen = self.seen(span, rows.start).start..self.seen(span, rows.end - 1).end;
        let tile_rows =
            |tile: usize| rows.start + tile * S::LANES..rows.end.min(rows.start + (tile + 1) * S::LANES);
        let new_tile = |_| Tile::<S> {
            queries: vec![zero; key_size],
            sums: vec![[zero; RUN]; value_size.div_ceil(RUN)],
            largest: zero,
            total: zero,
        };
        let mut tiles: Vec<_> = (0..rows.len().div_ceil(S::LANES)).map(new_tile).collect();
        let mut stretch = Stretch {
            positions: 0..0,
            keys: vec![[0.0; RUN]; STRETCH / RUN * key_size],
            values: vec![[0.0; RUN]; value_size.div_ceil(RUN) * STRETCH],
            head: vec![0.0; key_size.max(value_size).next_multiple_of(RUN)],
        };
        let mut weights = [zero; STRETCH];
        for head in columns.start / value_size..columns.end / value_size {
            for (index, tile) in tiles.iter_mut().enumerate() {
                self.start(tile, tile_rows(index), head, &mut stretch.head[..key_size]);
            }
            for first in seen.clone().step_by(STRETCH) {
                stretch.positions = first..seen.end.min(first + STRETCH);
                self.load(&mut stretch, span, head / (self.op.query.count / self.keys.heads.count));
                for (index, tile) in tiles.iter_mut().enumerate() {
                    self.attend(tile, span, tile_rows(index), &stretch, &mut weights);
                }
            }
            for (index, tile) in tiles.iter_mut().enumerate() {
                let sums = tile.sums.as_flattened_mut();
                let inverse = self.simd.div(self.simd.splat(1.0), tile.total);
                for sum in &mut *sums {
                    *sum = self.simd.mul(*sum, inverse);
                }
                for (lane, row) in (0..S::LANES).zip(tile_rows(index)) {
                    let output = &mut block.row(row)[head * value_size - columns.start..][..value_size];
                    for (output, sum) in output.iter_mut().zip(&*sums) {
                        *output = S::lanes(sum)[lane];
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn seen(&self, span: &Span, row: usize) -> Range<usize> {
        span.attended(span.position(row), self.window)
    }

    #[inline(always)]
    fn start(&self, tile: &mut Tile<S>, rows: Range<usize>, head: usize, query: &mut [f32]) {
        let simd = self.simd;
        for (lane, row) in (0..S::LANES).zip(rows) {
            self.queries.read(simd, row, head, query);
            for (column, value) in tile.queries.iter_mut().zip(&*query) {
                bytemuck::cast_slice_mut::<_, f32>(std::slice::from_mut(column))[lane] =
                    value * self.op.scores.scale;
            }
        }
        tile.sums.fill([simd.splat(0.0); RUN]);
        // A sink is a first key, with weight but no value.
        tile.largest = simd.splat(self.op.scores.sinks.as_ref().map_or(f32::MIN, |sinks| sinks[head]));
        tile.total = simd.splat(if self.op.scores.sinks.is_some() { 1.0 } else { 0.0 });
    }

    #[inline(always)]
    fn load(&self, stretch: &mut Stretch, span: &Span, head: usize) {
        let key_size = self.keys.heads.size;
        let value_size = self.values.heads.size;
        for (index, position) in stretch.positions.clone().enumerate() {
            let row = span.rows.start + position;
            self.keys.read(self.simd, row, head, &mut stretch.head[..key_size]);
            for (run, &value) in
                stretch.keys[index / RUN * key_size..][..key_size].iter_mut().zip(&stretch.head)
            {
                run[index % RUN] = value;
            }
            self.values.read(self.simd, row, head, &mut stretch.head[..value_size]);
            for (runs, run) in stretch.values.chunks_exact_mut(STRETCH).zip(stretch.head.as_chunks().0) {
                runs[index] = *run;
            }
        }
    }

    /// Takes a stretch into the softmax of a tile's `rows`.
    #[inline(always)]
    fn attend(
        &self,
        tile: &mut Tile<S>,
        span: &Span,
        rows: Range<usize>,
        stretch: &Stretch,
        weights: &mut [S::Floats; STRETCH],
    ) {
        let simd = self.simd;
        let positions = &stretch.positions;
        let seen = |lane: usize| {
            let seen = self.seen(span, (rows.start + lane).min(rows.end - 1));
            let within = |position: usize| position.clamp(positions.start, positions.end) - positions.start;
            within(seen.start)..within(seen.end)
        };
        let first = seen(0);
        let last = seen(S::LANES - 1);
        let any = first.start..last.end;
        if any.is_empty() {
            return;
        }
        for run in any.start / RUN..any.end.div_ceil(RUN) {
            let keys = &stretch.keys[run * tile.queries.len()..];
            weights.as_chunks_mut().0[run] = accumulate(simd, keys, &tile.queries, [simd.splat(0.0); RUN]);
        }
        if let Some(cap) = self.op.scores.soft_cap {
            for score in &mut weights[any.clone()] {
                *score = super::rows::unary(simd, Unary::SoftCap(cap), *score);
            }
        }
        if first != last {
            let starts = simd.load(&from_fn::<_, MAX_LANES, _>(|lane| seen(lane).start as f32));
            let ends = simd.load(&from_fn::<_, MAX_LANES, _>(|lane| seen(lane).end as f32));
            let hidden = simd.splat(f32::NEG_INFINITY);
            for key in (any.start..last.start).chain(first.end..any.end) {
                let at = simd.splat(key as f32);
                weights[key] =
                    simd.select_less(at, starts, hidden, simd.select_less(at, ends, weights[key], hidden));
            }
        }
        let weights = &mut weights[any.clone()];
        let mut largest = tile.largest;
        for &score in &*weights {
            largest = simd.max(score, largest);
        }
        let fading = simd.exp(simd.sub(tile.largest, largest));
        let mut total = simd.mul(tile.total, fading);
        for weight in &mut *weights {
            *weight = simd.exp(simd.sub(*weight, largest));
            total = simd.add(total, *weight);
        }
        tile.largest = largest;
        tile.total = total;
        for (sums, values) in tile.sums.iter_mut().zip(stretch.values.chunks_exact(STRETCH)) {
            let mut faded = *sums;
            for sum in &mut faded {
                *sum = simd.mul(*sum, fading);
            }
            *sums = accumulate(simd, &values[any.start..], weights, faded);
        }
    }
}

/// Adds to each sum every vector times its own factor for that vector.
#[inline(always)]
fn accumulate<S: Simd>(
    simd: S,
    factors: &[[f32; RUN]],
    vectors: &[S::Floats],
    mut sums: [S::Floats; RUN],
) -> [S::Floats; RUN] {
    for (factors, &vector) in factors.iter().zip(vectors) {
        for index in 0..RUN {
            sums[index] = simd.mul_add(simd.splat(factors[index]), vector, sums[index]);
        }
    }
    sums
}
