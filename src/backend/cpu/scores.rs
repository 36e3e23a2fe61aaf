//! Attention's two products, for a few queries and one tile of a page.

use std::array::from_fn;
use std::ops::Range;

use half::f16;

use super::cache::Sheet;
use crate::graph::PAGE;
use crate::quant::GROUP;
use crate::simd::Simd;

/// Queries that share each load of a key or a value.
pub(super) const QUERIES: usize = 4;

/// For each query, two vectors.
pub(super) type Sums<S> = [[<S as Simd>::Floats; 2]; QUERIES];

/// The positions or columns of [`Sums`]. It divides both a page and a group.
pub(super) const fn tile_width<S: Simd>() -> usize {
    2 * S::LANES
}

/// The scores of a tile of keys, from `position` on.
#[inline(always)]
pub(super) fn score<S: Simd>(
    simd: S,
    queries: [&[f32]; QUERIES],
    keys: Sheet<'_>,
    position: usize,
) -> Sums<S> {
    let mut scores = [[simd.splat(0.0); 2]; QUERIES];
    match keys {
        Sheet::Halves(keys) => accumulate(simd, queries, keys, PAGE, position, &mut scores),
        Sheet::Bytes { quants, scales } => {
            for (group, (quants, scales)) in quants.chunks(GROUP * PAGE).zip(scales).enumerate() {
                let mut dots = [[simd.splat(0.0); 2]; QUERIES];
                accumulate(
                    simd,
                    from_fn(|query| &queries[query][group * GROUP..]),
                    quants,
                    PAGE,
                    position,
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

/// Adds the weighted values at `positions`, for a tile from `column` on. A position has `width` columns.
#[inline(always)]
pub(super) fn weigh<S: Simd>(
    simd: S,
    weights: [&[f32]; QUERIES],
    values: Sheet<'_>,
    positions: Range<usize>,
    [column, width]: [usize; 2],
    sums: &mut Sums<S>,
) {
    let rows = positions.start * width..positions.end * width;
    match values {
        Sheet::Halves(values) => accumulate(simd, weights, &values[rows], width, column, sums),
        Sheet::Bytes { quants, scales } => {
            let scales = &scales[column / GROUP][positions];
            let mut scaled = [[0.0; PAGE]; QUERIES];
            for (scaled, weights) in scaled.iter_mut().zip(weights) {
                for (scaled, (weight, scale)) in scaled.iter_mut().zip(weights.iter().zip(scales)) {
                    *scaled = weight * scale;
                }
            }
            accumulate(simd, from_fn(|query| &scaled[query][..]), &quants[rows], width, column, sums);
        }
    }
}

/// Adds two columns of a page of keys, each position times its weight. A lane of `sums` has some of the positions.
/// Where `kept` is 0, the page may hold anything.
#[inline(always)]
pub(super) fn weigh_keys<S: Simd>(
    simd: S,
    weights: [&[f32; PAGE]; QUERIES],
    keys: Sheet<'_>,
    kept: &[u32; PAGE],
    columns: [usize; 2],
    sums: &mut Sums<S>,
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
fn accumulate<S: Simd, T: Stored>(
    simd: S,
    left: [&[f32]; QUERIES],
    right: &[T],
    stride: usize,
    column: usize,
    sums: &mut Sums<S>,
) {
    let [a, b, c, d] = left;
    for (row, ((a, b), (c, d))) in right.chunks_exact(stride).zip(a.iter().zip(b).zip(c.iter().zip(d))) {
        let row: &[u8] = bytemuck::cast_slice(&row[column..][..tile_width::<S>()]);

        let row = [T::load(simd, row), T::load(simd, &row[size_of::<T>() * S::LANES..])];
        for (sums, &factor) in sums.iter_mut().zip([a, b, c, d]) {
            sums[0] = simd.mul_add(simd.splat(factor), row[0], sums[0]);
            sums[1] = simd.mul_add(simd.splat(factor), row[1], sums[1]);
        }
    }
}
