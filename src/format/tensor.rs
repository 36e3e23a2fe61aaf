//! One stored tensor.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::Storage;
use crate::error::{Result, ensure, error, human_bytes};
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
    /// Vets what a header claims, so that the arithmetic below cannot overflow or leave `storage`.
    pub fn checked(self) -> Result<Self> {
        let Self { name, format, shape, .. } = &self;
        let columns = self.columns();
        ensure!(
            columns.is_multiple_of(format.block_values()),
            InvalidModel,
            "the file is corrupt: tensor `{name}` is {columns} wide, which is no multiple of {}'s block \
             of {}. Download or convert it again",
            format.name(),
            format.block_values()
        );
        let end = || {
            let rows = shape.iter().rev().skip(1).try_fold(1usize, |rows, &size| rows.checked_mul(size))?;
            let row_bytes = (columns / format.block_values()).checked_mul(format.block_bytes())?;
            (rows as u64).checked_mul(row_bytes as u64)?.checked_add(self.offset)
        };
        let end = end().ok_or_else(|| {
            error!(
                InvalidModel,
                "the file is corrupt: the shape {shape:?} or the offset of tensor `{name}` is too large. \
                 Download it again"
            )
        })?;
        ensure!(
            end <= self.storage.size(),
            InvalidModel,
            "the file is truncated or corrupt: tensor `{name}` ends {} past the end of the file. \
             Download it again",
            human_bytes(end - self.storage.size())
        );
        Ok(self)
    }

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
