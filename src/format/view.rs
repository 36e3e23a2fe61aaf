//! Tensors whose rows are made from other tensors' as they are read, so that no checkpoint's layout needs a
//! whole second copy or a kernel of its own.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Storage, Tensor, fp8};
use crate::error::{Result, ensure};
use crate::quant::Format;

pub(super) trait Rows: Send + Sync + 'static {
    /// `rows` is not empty.
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()>;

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

impl<R: Rows> Storage for View<R> {
    fn size(&self) -> u64 {
        self.row_bytes * self.count as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        if !range.is_empty() {
            let rows = (range.start / self.row_bytes) as usize..(range.end / self.row_bytes) as usize;
            self.rows.append(rows, &mut bytes)?;
        }
        Ok(bytes.into())
    }
}

impl Tensor {
    /// The rows of `run` out of every `period` rows.
    pub fn pick_rows(&self, period: usize, run: Range<usize>) -> Self {
        let shape = vec![self.rows() / period * run.len(), self.columns()];
        Picked { source: self.clone(), period, run }.into_tensor(&self.name, self.format, shape)
    }

    /// Each matrix of a dense tensor of three dimensions, transposed. Unless it has blocks, it is no view.
    pub fn transposed(&self) -> Self {
        let shape = vec![self.shape[0], self.shape[2], self.shape[1]];
        if self.format == Format::F8_SCALED && self.shape[1].is_multiple_of(self.format.block_values()) {
            return fp8::Transposed(self.clone()).into_tensor(&self.name, self.format, shape);
        }
        let source = self.without_blocks();
        let format = source.format;
        Transposed(source).into_tensor(&self.name, format, shape)
    }

    /// Matrices of one shape and format, each after the other.
    pub fn stacked(parts: Vec<Self>) -> Self {
        let first = parts[0].clone();
        let shape = vec![parts.len(), first.rows(), first.columns()];
        Stacked(parts).into_tensor(&first.name, first.format, shape)
    }

    /// One matrix of the rows of all `parts`, which are equally wide.
    pub fn concatenated(parts: Vec<Self>) -> Result<Self> {
        let first = parts[0].clone();
        ensure!(
            parts.iter().all(|part| part.format == first.format),
            Unsupported,
            "{} differs in type from the other parts of its tensor. Save the model again in one type",
            first.name
        );
        let shape = vec![parts.iter().map(Self::rows).sum(), first.columns()];
        Ok(if parts.len() == 1 {
            first
        } else {
            Stacked(parts).into_tensor(&first.name, first.format, shape)
        })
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
    /// One read, with the rows between: where rows take turns, a read for each would cost more.
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let first = self.source_row(rows.start);
        let size = self.source.row_bytes();
        let stored = self.source.read_rows(first..self.source_row(rows.end - 1) + 1)?;
        rows.for_each(|row| {
            bytes.extend_from_slice(&stored[(self.source_row(row) - first) * size..][..size])
        });
        Ok(())
    }
}

/// `rows`, cut where one matrix of `height` rows ends: each matrix's index, and its own rows.
pub(super) fn by_matrix(rows: Range<usize>, height: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (rows.start / height..rows.end.div_ceil(height)).map(move |index| {
        let within = |row: usize| row.saturating_sub(index * height).min(height);
        (index, within(rows.start)..within(rows.end))
    })
}

struct Transposed(Tensor);

impl Rows for Transposed {
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let Self(source) = self;
        let height = source.shape[1];
        let width = source.shape[2];
        let size = source.format.block_bytes();
        for (index, columns) in by_matrix(rows, width) {
            let start = bytes.len();
            bytes.resize(start + columns.len() * height * size, 0);
            for row in 0..height {
                let stored = source.read_columns(index * height + row, columns.clone())?;
                for (target, value) in
                    bytes[start..].chunks_exact_mut(height * size).zip(stored.chunks_exact(size))
                {
                    target[row * size..][..size].copy_from_slice(value);
                }
            }
        }
        Ok(())
    }
}

struct Stacked(Vec<Tensor>);

impl Rows for Stacked {
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let mut first = 0;
        for part in &self.0 {
            let own = rows.start.saturating_sub(first)..rows.end.saturating_sub(first).min(part.rows());
            if !own.is_empty() {
                bytes.extend_from_slice(&part.read_rows(own)?);
            }
            first += part.rows();
        }
        Ok(())
    }
}
