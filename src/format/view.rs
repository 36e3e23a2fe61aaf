//! Tensors whose rows are made from other tensors' as they are read, so that no checkpoint's layout needs a
//! whole second copy or a kernel of its own.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Storage, Tensor};
use crate::Result;
use crate::quant::Format;

pub(super) trait Rows: Send + Sync + 'static {
    fn append(&self, row: usize, bytes: &mut Vec<u8>) -> Result<()>;

    /// See [`Storage::release`].
    fn release(&self, rows: Range<usize>);

    fn into_tensor(self, name: &str, format: Format, shape: Vec<usize>) -> Tensor
    where
        Self: Sized,
    {
        let (columns, outer) =
            shape.split_last().map_or((1, [].as_slice()), |(columns, outer)| (*columns, outer));
        let view =
            View { row_bytes: format.row_bytes(columns) as u64, count: outer.iter().product(), rows: self };
        Tensor { name: name.into(), format, shape, storage: Arc::new(view), offset: 0 }
    }
}

/// Read by whole rows, as [`Tensor`] does.
struct View<R> {
    rows: R,
    row_bytes: u64,
    count: usize,
}

impl<R> View<R> {
    fn rows_of(&self, bytes: &Range<u64>) -> Range<usize> {
        (bytes.start / self.row_bytes) as usize..(bytes.end / self.row_bytes) as usize
    }
}

impl<R: Rows> Storage for View<R> {
    fn size(&self) -> u64 {
        self.row_bytes * self.count as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        self.rows_of(&range).try_for_each(|row| self.rows.append(row, &mut bytes))?;
        Ok(bytes.into())
    }

    fn release(&self, range: Range<u64>) {
        if !range.is_empty() {
            self.rows.release(self.rows_of(&range));
        }
    }
}

impl Tensor {
    /// The rows of `run` out of every `period` rows.
    pub fn pick_rows(&self, period: usize, run: Range<usize>) -> Self {
        let shape = vec![self.rows() / period * run.len(), self.columns()];
        Picked { source: self.clone(), period, run }.into_tensor(&self.name, self.format, shape)
    }

    /// Each matrix of a dense tensor of three dimensions, transposed.
    pub fn transposed(&self) -> Self {
        Transposed(self.clone()).into_tensor(
            &self.name,
            self.format,
            vec![self.shape[0], self.shape[2], self.shape[1]],
        )
    }

    /// Matrices of one shape and format, each after the other.
    pub fn stacked(parts: Vec<Self>) -> Self {
        let first = parts[0].clone();
        let shape = vec![parts.len(), first.rows(), first.columns()];
        Stacked(parts).into_tensor(&first.name, first.format, shape)
    }
}

struct Picked {
    source: Tensor,
    period: usize,
    run: Range<usize>,
}

impl Picked {
    fn source_row(&self, row: usize) -> usize {
        row / self.run.len() * self.period + self.run.start + row % self.run.len()
    }
}

impl Rows for Picked {
    fn append(&self, row: usize, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend_from_slice(&self.source.read_rows(self.source_row(row)..self.source_row(row) + 1)?);
        Ok(())
    }

    fn release(&self, rows: Range<usize>) {
        self.source.release_rows(self.source_row(rows.start)..self.source_row(rows.end - 1) + 1);
    }
}

struct Transposed(Tensor);

impl Rows for Transposed {
    fn append(&self, row: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let (height, width, size) = (self.0.shape[1], self.0.shape[2], self.0.format.block_bytes());
        let matrix = self.0.read_rows(row / width * height..(row / width + 1) * height)?;
        for stored in matrix.chunks_exact(width * size) {
            bytes.extend_from_slice(&stored[row % width * size..][..size]);
        }
        Ok(())
    }

    /// Every row reads its whole matrix, so only the matrices whose end is near go.
    fn release(&self, rows: Range<usize>) {
        let (height, width) = (self.0.shape[1], self.0.shape[2]);
        self.0.release_rows(rows.start / width * height..(rows.end + 1) / width * height);
    }
}

struct Stacked(Vec<Tensor>);

impl Rows for Stacked {
    fn append(&self, row: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let height = self.0[0].rows();
        bytes.extend_from_slice(&self.0[row / height].read_rows(row % height..row % height + 1)?);
        Ok(())
    }

    fn release(&self, rows: Range<usize>) {
        let height = self.0[0].rows();
        for index in rows.start / height..rows.end.div_ceil(height) {
            let within = |row: usize| row.saturating_sub(index * height).min(height);
            self.0[index].release_rows(within(rows.start)..within(rows.end));
        }
    }
}
