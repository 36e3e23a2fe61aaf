//! How GPUs hold weights: a plane that is loaded 16 bytes at a time, and a narrow one for the rest of each block.

use std::ops::Range;

use crate::quant::{Format, GROUP};

/// How a format's blocks are divided between the planes.
pub(super) struct BlockLayout {
    pub values: usize,
    pub bytes: usize,
    /// The bytes that go to the first plane.
    pub quads: Range<usize>,
}

impl BlockLayout {
    pub fn of(format: Format) -> Self {
        if format.is_dense() {
            let bytes = format.row_bytes(GROUP);
            return Self { values: GROUP, bytes, quads: 0..bytes };
        }
        Self { values: format.block_values(), bytes: format.block_bytes(), quads: format.quads() }
    }

    pub fn narrow_bytes(&self) -> usize {
        self.bytes - self.quads.len()
    }

    /// Divides one row between the planes. A dense row may end inside its last block.
    pub fn repack(&self, row: &[u8], quads: &mut [u8], narrow: &mut [u8]) {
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
