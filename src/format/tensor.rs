//! One stored tensor.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::Storage;
use crate::Result;
use crate::quant::Format;

/// A tensor seen as rows of its innermost dimension. Its bytes are known to lie within `storage`.
#[derive(Clone)]
pub(crate) struct Tensor {
    pub name: String,
    pub format: Format,
    /// Outermost dimension first, as in PyTorch; GGUF stores the reverse.
    pub shape: Vec<usize>,
    pub storage: Arc<dyn Storage>,
    pub offset: u64,
}

impl Tensor {
    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    pub fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    pub fn size(&self) -> u64 {
        self.rows() as u64 * self.format.row_bytes(self.columns()) as u64
    }

    pub fn read_rows(&self, rows: Range<usize>) -> Result<Cow<'_, [u8]>> {
        self.storage.read(self.byte_range(rows))
    }

    /// See [`Storage::release`].
    pub fn release_rows(&self, rows: Range<usize>) {
        self.storage.release(self.byte_range(rows));
    }

    fn byte_range(&self, rows: Range<usize>) -> Range<u64> {
        let row_bytes = self.format.row_bytes(self.columns()) as u64;
        self.offset + rows.start as u64 * row_bytes..self.offset + rows.end as u64 * row_bytes
    }
}
