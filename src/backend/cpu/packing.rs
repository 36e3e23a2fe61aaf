//! Copies weights into tiles: as many rows as a vector has lanes, interleaved so that each lane holds one
//! row. Products then need no sums across lanes, and scales unpack for all the rows at once.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use web_time::Instant;

use super::arena::Arena;
use super::kernels::DENSE_STEP;
use crate::Result;
use crate::backend::host;
use crate::backend::pause::{STRETCH, pause};
use crate::graph::{MatMul, Matrix};
use crate::quant::Format;
use crate::simd::Simd;

/// How much of a file each thread has in memory while packing.
const CHUNK_BYTES: usize = 1 << 20;

/// A matrix's place in the arena. Each expert's last tile is filled up with rows of zeros.
pub(super) struct Packed {
    pub format: Format,
    /// Of one expert. An ordinary matrix counts as one.
    pub rows: usize,
    tile_bytes: usize,
    bytes: Range<usize>,
}

impl Packed {
    #[inline(always)]
    pub fn tile<'a>(&self, arena: &'a [u8], index: usize) -> &'a [u8] {
        &arena[self.bytes.start + index * self.tile_bytes..][..self.tile_bytes]
    }
}

/// Each matrix comes with its number of experts.
pub(super) async fn pack_all<S: Simd>(matrices: &[(&Matrix, usize)]) -> Result<(Arena, Vec<Packed>)> {
    let (mut arena, places) = lay_out::<S>(matrices)?;
    let mut chunks = chunks::<S>(matrices, &places, &mut arena).into_iter();
    while chunks.len() > 0 {
        pack_for_a_while::<S>(&mut chunks)?;
        pause().await;
    }
    drop(chunks);
    Ok((arena, places))
}

/// For one step. Of experts, only those that are `chosen`, which is sorted, are read or take memory.
pub(super) fn pack_for_a_step<S: Simd>(op: &MatMul, chosen: &[usize]) -> Result<(Arena, Vec<Packed>)> {
    let matrices: Vec<_> = op.weights.iter().map(|matrix| (matrix, op.expert_count())).collect();
    let (mut arena, places) = lay_out::<S>(&matrices)?;
    let mut chunks = chunks::<S>(&matrices, &places, &mut arena);
    chunks.retain(|chunk| op.experts.is_none() || chosen.binary_search(&chunk.expert).is_ok());
    let mut chunks = chunks.into_iter();
    while chunks.len() > 0 {
        pack_for_a_while::<S>(&mut chunks)?;
    }
    drop(chunks);
    Ok((arena, places))
}

fn lay_out<S: Simd>(matrices: &[(&Matrix, usize)]) -> Result<(Arena, Vec<Packed>)> {
    let mut end: usize = 0;
    let mut places = vec![];
    for &(matrix, experts) in matrices {
        let rows = matrix.rows / experts;
        let tile_bytes = matrix.format.row_bytes(matrix.columns.next_multiple_of(DENSE_STEP)) * S::LANES;
        let start = end.next_multiple_of(64);
        let size = (rows.div_ceil(S::LANES) * experts).checked_mul(tile_bytes);
        end = size
            .and_then(|size| start.checked_add(size))
            .ok_or_else(|| host::allocation_failed(matrix.size()))?;
        places.push(Packed { format: matrix.format, rows, tile_bytes, bytes: start..end });
    }
    Ok((Arena::new(end)?, places))
}

fn chunks<'a, S: Simd>(
    matrices: &[(&'a Matrix, usize)],
    places: &[Packed],
    arena: &'a mut [u8],
) -> Vec<Chunk<'a>> {
    let mut rest = arena;
    let mut targets = vec![];
    for place in places.iter().rev() {
        let (before, target) = rest.split_at_mut(place.bytes.start);
        targets.push(&mut target[..place.bytes.len()]);
        rest = before;
    }
    targets.reverse();
    let mut chunks = vec![];
    for ((&(matrix, experts), place), target) in matrices.iter().zip(places).zip(targets) {
        let tile_bytes = place.tile_bytes;
        let tiles = CHUNK_BYTES.div_ceil(tile_bytes);
        for (expert, target) in target.chunks_mut(place.bytes.len() / experts).enumerate() {
            let start = |chunk: usize| expert * place.rows + place.rows.min(chunk * tiles * S::LANES);
            for (chunk, target) in target.chunks_mut(tiles * tile_bytes).enumerate() {
                chunks.push(Chunk {
                    matrix,
                    expert,
                    rows: start(chunk)..start(chunk + 1),
                    tile_bytes,
                    target,
                });
            }
        }
    }
    chunks
}

/// Whole tiles of one expert.
struct Chunk<'a> {
    matrix: &'a Matrix,
    expert: usize,
    rows: Range<usize>,
    tile_bytes: usize,
    target: &'a mut [u8],
}

/// Every thread takes chunks until it is time to pause.
fn pack_for_a_while<S: Simd>(chunks: &mut std::vec::IntoIter<Chunk<'_>>) -> Result<()> {
    let started = Instant::now();
    let chunks = Mutex::new(chunks);
    let next = || chunks.lock().unwrap_or_else(PoisonError::into_inner).next();
    (0..rayon::current_num_threads()).into_par_iter().try_for_each(|_| {
        while let Some(chunk) = next() {
            pack::<S>(chunk)?;
            if started.elapsed() >= STRETCH {
                break;
            }
        }
        Ok(())
    })
}

fn pack<S: Simd>(Chunk { matrix, rows, tile_bytes, target, .. }: Chunk<'_>) -> Result<()> {
    let source = matrix.read(rows)?;
    for (source, tile) in source.chunks(matrix.row_bytes() * S::LANES).zip(target.chunks_mut(tile_bytes)) {
        for (lane, row) in source.chunks(matrix.row_bytes()).enumerate() {
            interleave::<S>(matrix.format, row, lane, tile);
        }
    }
    Ok(())
}

/// Writes one row into its lane of a tile; see [`crate::quant::Tile`].
fn interleave<S: Simd>(format: Format, row: &[u8], lane: usize, tile: &mut [u8]) {
    #[inline(always)]
    fn spread<S: Simd, const SIZE: usize>(source: &[u8], lane: usize, target: &mut [u8]) {
        let lane = lane % S::LANES;
        for (field, fields) in
            source.as_chunks::<SIZE>().0.iter().zip(target.chunks_exact_mut(SIZE * S::LANES))
        {
            fields[lane * SIZE..][..SIZE].copy_from_slice(field);
        }
    }
    let block_bytes = format.block_bytes();
    let short = format.short_field();
    if short.is_empty() {
        return spread::<S, 4>(row, lane, tile);
    }
    match block_bytes {
        1 => return spread::<S, 1>(row, lane, tile),
        2 => return spread::<S, 2>(row, lane, tile),
        _ => {}
    }
    for (block, target) in row.chunks_exact(block_bytes).zip(tile.chunks_exact_mut(block_bytes * S::LANES)) {
        spread::<S, 4>(&block[..short.start], lane, target);
        match short.len() {
            1 => spread::<S, 1>(&block[short.clone()], lane, &mut target[short.start * S::LANES..]),
            _ => spread::<S, 2>(&block[short.clone()], lane, &mut target[short.start * S::LANES..]),
        }
        spread::<S, 4>(&block[short.end..], lane, &mut target[short.end * S::LANES..]);
    }
}
