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

    pub fn row_bytes(&self) -> usize {
        self.format.row_bytes(self.columns())
    }

    pub fn size(&self) -> u64 {
        self.rows() as u64 * self.row_bytes() as u64
    }

    pub fn read_rows(&self, rows: Range<usize>) -> Result<Cow<'_, [u8]>> {
        self.storage.read(self.start_of(rows.start)..self.start_of(rows.end))
    }

    /// A part of one row.
    pub(super) fn read_columns(&self, row: usize, columns: Range<usize>) -> Result<Cow<'_, [u8]>> {
        let offset = |column| self.start_of(row) + self.format.row_bytes(column) as u64;
        self.storage.read(offset(columns.start)..offset(columns.end))
    }

    /// Reads a row of every MiB, which finds the holes that downloads leave in a table that is never read whole.
    pub fn probe(&self) -> Result<()> {
        let step = (1usize << 20).div_ceil(self.row_bytes());
        (0..self.rows()).step_by(step).try_for_each(|row| self.read_rows(row..row + 1).map(drop))
    }

    fn start_of(&self, row: usize) -> u64 {
        self.offset + row as u64 * self.row_bytes() as u64
    }
}
