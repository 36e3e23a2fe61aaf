//! How GPUs hold weights: a plane that is loaded 16 bytes at a time, and a narrow one for the rest of each block.

use std::ops::Range;

use rayon::prelude::*;

use crate::graph::Matrix;
use crate::quant::{Format, GROUP};

/// Each run can share one pair of planes.
pub(super) fn runs_of_a_format(matrices: &[Matrix]) -> impl Iterator<Item = &[Matrix]> {
    matrices.chunk_by(|a, b| a.format == b.format)
}

/// How a format's blocks are divided between the planes.
pub(super) struct BlockLayout {
    pub values: usize,
    pub bytes: usize,
    /// The bytes that go to the first plane.
    pub quads: Range<usize>,
}

impl BlockLayout {
    pub fn of(format: Format) -> Self {
        if !format.has_blocks() {
            let bytes = format.row_bytes(GROUP);
            return Self { values: GROUP, bytes, quads: 0..bytes };
        }
        Self { values: format.block_values(), bytes: format.block_bytes(), quads: format.quads() }
    }

    pub fn narrow_bytes(&self) -> usize {
        self.bytes - self.quads.len()
    }

    /// The bytes that a row takes in each plane.
    pub fn row_bytes(&self, columns: usize) -> [usize; 2] {
        [self.quads.len(), self.narrow_bytes()].map(|bytes| columns.div_ceil(self.values) * bytes)
    }

    /// Divides rows between the planes.
    pub fn repack(&self, rows: &[&[u8]], columns: usize) -> [Vec<u8>; 2] {
        let [quad_bytes, narrow_bytes] = self.row_bytes(columns);
        // A chunk cannot be empty.
        let room = narrow_bytes.max(1);
        let mut quads = vec![0; rows.len() * quad_bytes];
        let mut narrow = vec![0; rows.len() * room];
        (rows, quads.par_chunks_mut(quad_bytes), narrow.par_chunks_mut(room))
            .into_par_iter()
            .for_each(|(row, quads, narrow)| self.repack_row(row, quads, narrow));
        narrow.truncate(rows.len() * narrow_bytes);
        [quads, narrow]
    }

    /// A dense row may end inside its last block.
    fn repack_row(&self, row: &[u8], quads: &mut [u8], narrow: &mut [u8]) {
        if self.narrow_bytes() == 0 {
            return quads[..row.len()].copy_from_slice(row);
        }
        let planes =
            quads.chunks_exact_mut(self.quads.len()).zip(narrow.chunks_exact_mut(self.narrow_bytes()));
        for (block, (quads, narrow)) in row.chunks_exact(self.bytes).zip(planes) {
            quads.copy_from_slice(&block[self.quads.clone()]);
            let others = block[..self.quads.start].iter().chain(&block[self.quads.end..]);
            narrow.iter_mut().zip(others).for_each(|(target, &byte)| *target = byte);
        }
    }
}
