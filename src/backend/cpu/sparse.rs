//! Choosing the blocks that sparse attention attends to. See [`ChooseKeys`].

use std::ops::Range;

use half::f16;

use super::cache::{Pages, Sheet};
use super::pool::Pool;
use super::route::best;
use super::rows::HeadReader;
use super::scores::{QUERIES, put_query, score, tile_width};
use crate::graph::{Batch, ChooseKeys, PAGE, Span};
use crate::simd::Simd;

const TOKENS_A_TASK: usize = 16;

pub(super) struct Choose<'a, S> {
    pub simd: S,
    pub op: &'a ChooseKeys,
    pub batch: &'a Batch,
    pub queries: HeadReader<'a>,
    pub pages: &'a Pages,
}

impl<S: Simd> Choose<'_, S> {
    pub fn run(&self, pool: &Pool, output: &mut [f32]) {
        let count = output.len() / self.batch.tokens.len();
        pool.fill(output, TOKENS_A_TASK, &[0, count], |mut task| {
            for span in &self.batch.spans {
                let tokens = span.rows.start.max(task.rows().start)..span.rows.end.min(task.rows().end);
                let blocks = |token: usize| (span.position(token) + 1) / self.op.block;
                let most = tokens.clone().next_back().map_or(0, blocks);
                let scores = if most > count { self.scores(span, tokens.clone(), most) } else { vec![] };
                for (index, token) in tokens.enumerate() {
                    let mut chosen: Vec<_> = (0..blocks(token)).collect();
                    if chosen.len() > count {
                        chosen = best(chosen, count, &scores[index]);
                        chosen.sort_unstable();
                    }
                    for (rank, entry) in task.row(token).iter_mut().enumerate() {
                        *entry = chosen.get(rank).map_or(ChooseKeys::NONE, |&block| block as f32);
                    }
                }
            }
        });
    }

    /// For each token, those of the first so many `blocks`.
    fn scores(&self, span: &Span, tokens: Range<usize>, blocks: usize) -> Vec<Vec<f32>> {
        let simd = self.simd;
        let size = self.op.query.size;
        // The heads that fill the last quad are zero.
        let length = self.op.query.count.div_ceil(QUERIES) * size;
        let mut queries = vec![[0.0; QUERIES]; tokens.len() * length];
        let mut query = vec![0.0; size];
        let mut scores = vec![vec![0.0; blocks.next_multiple_of(PAGE)]; tokens.len()];
        let mut keys = vec![f16::ZERO; size * PAGE];
        simd.vectorize(
            #[inline(always)]
            || {
                for (token, queries) in tokens.zip(queries.chunks_mut(length)) {
                    for head in 0..self.op.query.count {
                        self.queries.read(simd, token, head, &mut query);
                        put_query(queries, head, &query, 1.0);
                    }
                }
                for first in (0..blocks).step_by(PAGE) {
                    self.collect_keys(span, first..blocks.min(first + PAGE), &mut keys);
                    for (queries, scores) in queries.chunks(length).zip(&mut scores) {
                        for start in (0..PAGE).step_by(tile_width::<S>()) {
                            let mut sums = [simd.splat(0.0); 2];
                            for quad in queries.chunks(size) {
                                let sheet = Sheet::Halves(&keys);
                                for products in score(simd, quad, sheet, start, sheet.start()) {
                                    for (sum, product) in sums.iter_mut().zip(products) {
                                        *sum = simd.add(*sum, simd.max(simd.splat(0.0), product));
                                    }
                                }
                            }
                            simd.store(sums[0], &mut scores[first + start..]);
                            simd.store(sums[1], &mut scores[first + start + S::LANES..]);
                        }
                    }
                }
            },
        );
        scores
    }

    /// Lays the keys of up to a page of `blocks` out as a page, without the positions between them.
    fn collect_keys(&self, span: &Span, blocks: Range<usize>, keys: &mut [f16]) {
        for (index, block) in blocks.enumerate() {
            let slot = span.cache_slot(self.pages.shape.group, (block + 1) * self.op.block - 1);
            let Sheet::Halves(sheet) = self.pages.keys(slot / PAGE, 0) else {
                unreachable!("keys without values stay in f16")
            };
            for (column, stored) in keys.as_chunks_mut::<PAGE>().0.iter_mut().zip(sheet.as_chunks::<PAGE>().0)
            {
                column[index] = stored[slot % PAGE];
            }
        }
    }
}
