//! Attention's two products, for a few queries and one tile of a page.

use std::array::from_fn;
use std::ops::Range;

use half::f16;

use super::cache::Sheet;
use crate::graph::PAGE;
use crate::quant::GROUP;
use crate::simd::Simd;

/// The fewest queries that share each load of a key or a value.
pub(super) const QUERIES: usize = 4;

/// For each query, two vectors.
pub(super) type Sums<S, const N: usize> = [[<S as Simd>::Floats; 2]; N];

/// The positions or columns of [`Sums`]. It divides both a page and a group.
pub(super) const fn tile_width<S: Simd>() -> usize {
    2 * S::LANES
}

/// The scores of a tile of keys, from `position` on. `queries` go by column. As many bytes as it reads are prefetched
/// from `ahead`.
#[inline(always)]
pub(super) fn score<S: Simd, const N: usize>(
    simd: S,
    queries: &[[f32; N]],
    keys: Sheet<'_>,
    position: usize,
    ahead: *const u8,
) -> Sums<S, N> {
    let mut scores = [[simd.splat(0.0); 2]; N];
    match keys {
        Sheet::Halves(keys) => {
            accumulate(simd, queries.iter().copied(), keys, [position, PAGE], ahead, &mut scores)
        }
        Sheet::Bytes { quants, scales } => {
            for (group, (quants, scales)) in quants.chunks(GROUP * PAGE).zip(scales).enumerate() {
                let mut dots = [[simd.splat(0.0); 2]; N];
                let queries = queries[group * GROUP..].iter().copied();
                accumulate(
                    simd,
                    queries,
                    quants,
                    [position, PAGE],
                    ahead.wrapping_add(group * GROUP * PAGE),
                    &mut dots,
                );
                for (scores, dots) in scores.iter_mut().zip(dots) {
                    for half in 0..2 {
                        let scales = simd.load(&scales[position + half * S::LANES..]);
                        scores[half] = simd.mul_add(dots[half], scales, scores[half]);
                    }
                }
            }
        }
    }
    scores
}

/// Adds the weighted values at `positions` of a page, for a tile from `column` on. A position has `width` columns. It
/// prefetches as [`score`] does.
#[inline(always)]
pub(super) fn weigh<S: Simd, const N: usize>(
    simd: S,
    weights: &[[f32; PAGE]; N],
    values: Sheet<'_>,
    positions: Range<usize>,
    [column, width]: [usize; 2],
    ahead: *const u8,
    sums: &mut Sums<S, N>,
) {
    let rows = positions.start * width..positions.end * width;
    match values {
        Sheet::Halves(values) => {
            accumulate(simd, by_position(weights, positions), &values[rows], [column, width], ahead, sums)
        }
        Sheet::Bytes { quants, scales } => {
            let mut scaled = *weights;
            for scaled in &mut scaled {
                for (scaled, scale) in scaled.iter_mut().zip(&scales[column / GROUP]) {
                    *scaled *= scale;
                }
            }
            accumulate(simd, by_position(&scaled, positions), &quants[rows], [column, width], ahead, sums);
        }
    }
}

#[inline(always)]
fn by_position<const N: usize>(
    weights: &[[f32; PAGE]; N],
    positions: Range<usize>,
) -> impl Iterator<Item = [f32; N]> {
    (positions.start..positions.end.min(PAGE)).map(
        #[inline(always)]
        |position| from_fn(|query| weights[query][position]),
    )
}

/// Adds two columns of a page of keys, each position times its weight. A lane of `sums` has some of the positions.
/// Where `kept` is 0, the page may hold anything.
#[inline(always)]
pub(super) fn weigh_keys<S: Simd, const N: usize>(
    simd: S,
    weights: &[[f32; PAGE]; N],
    keys: Sheet<'_>,
    kept: &[u32; PAGE],
    columns: [usize; 2],
    sums: &mut Sums<S, N>,
) {
    for start in (0..PAGE).step_by(S::LANES) {
        let kept = simd.load_words(bytemuck::cast_slice(&kept[start..]));
        for (side, column) in columns.into_iter().enumerate() {
            let values = match keys {
                Sheet::Halves(keys) => {
                    f16::load(simd, bytemuck::cast_slice(&keys.as_chunks::<PAGE>().0[column][start..]))
                }
                Sheet::Bytes { quants, scales } => simd.mul(
                    i8::load(simd, bytemuck::cast_slice(&quants.as_chunks::<PAGE>().0[column][start..])),
                    simd.load(&scales[column / GROUP][start..]),
                ),
            };
            let values = bytemuck::cast(simd.and(bytemuck::cast(values), kept));
            for (sums, weights) in sums.iter_mut().zip(weights) {
                sums[side] = simd.mul_add(simd.load(&weights[start..]), values, sums[side]);
            }
        }
    }
}

trait Stored: bytemuck::Pod {
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> S::Floats;
}

impl Stored for f16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> S::Floats {
        simd.load_f16(bytes)
    }
}

impl Stored for i8 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> S::Floats {
        simd.to_floats(simd.load_i8(bytes))
    }
}

/// Adds `left × right` to `sums`, for a tile's width of `right` from `column`.
#[inline(always)]
fn accumulate<S: Simd, T: Stored, const N: usize>(
    simd: S,
    left: impl Iterator<Item = [f32; N]>,
    right: &[T],
    [column, stride]: [usize; 2],
    ahead: *const u8,
    sums: &mut Sums<S, N>,
) {
    let mut ahead = ahead.wrapping_add(column * size_of::<T>());
    for (row, factors) in right.chunks_exact(stride).zip(left) {
        simd.prefetch(ahead, 1);
        ahead = ahead.wrapping_add(stride * size_of::<T>());
        let row: &[u8] = bytemuck::cast_slice(&row[column..][..tile_width::<S>()]);
        let row = [T::load(simd, row), T::load(simd, &row[size_of::<T>() * S::LANES..])];
        for (sums, factor) in sums.iter_mut().zip(factors) {
            sums[0] = simd.mul_add(simd.splat(factor), row[0], sums[0]);
            sums[1] = simd.mul_add(simd.splat(factor), row[1], sums[1]);
        }
    }
}

/// Puts a query among those that go by column, `N` at a time.
#[inline(always)]
pub(super) fn put_query<const N: usize>(queries: &mut [[f32; N]], index: usize, query: &[f32], scale: f32) {
    for (column, value) in queries[index / N * query.len()..].iter_mut().zip(query) {
        column[index % N] = value * scale;
    }
}
