//! The views that put a folder's tensors into GGUF's layout.

use std::ops::Range;
use std::sync::Arc;

use super::Tensor;
use super::view::Rows;
use crate::Result;
use crate::quant::Format;

impl Tensor {
    pub fn of_floats(name: &str, shape: Vec<usize>, values: &[f32]) -> Self {
        let storage = Arc::new(bytemuck::cast_slice::<_, u8>(values).to_vec());
        Self { name: name.into(), format: Format::F32, shape, storage, offset: 0 }
    }

    /// Row `n` is the row `order[n]` of this one.
    pub fn with_rows_in(&self, order: Vec<usize>) -> Self {
        RowOrder(self.clone(), order).into_tensor(&self.name, self.format, self.shape.clone())
    }

    /// Column `n` is the column `order[n]` of this one.
    pub fn with_columns_in(&self, order: Vec<usize>) -> Self {
        let source = self.without_blocks();
        let format = source.format;
        ColumnOrder(source, order).into_tensor(&self.name, format, self.shape.clone())
    }

    /// In F32, with `change` applied to each value.
    pub fn mapped(&self, change: fn(f32) -> f32) -> Self {
        Mapped(self.clone(), change).into_tensor(&self.name, Format::F32, self.shape.clone())
    }

    /// In another dense format.
    pub fn in_format(&self, format: Format) -> Self {
        struct Converted(Tensor, Format);

        impl Rows for Converted {
            fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
                let Self(source, format) = self;
                let start = bytes.len();
                bytes.resize(start + rows.len() * format.row_bytes(source.columns()), 0);
                source.convert(&source.read_rows(rows)?, *format, None, &mut bytes[start..])
            }
        }
        Converted(self.clone(), format).into_tensor(&self.name, format, self.shape.clone())
    }
}

struct RowOrder(Tensor, Vec<usize>);

impl Rows for RowOrder {
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        for run in self.1[rows].chunk_by(|row, next| row + 1 == *next) {
            bytes.extend_from_slice(&self.0.read_rows(run[0]..run[0] + run.len())?);
        }
        Ok(())
    }
}

struct ColumnOrder(Tensor, Vec<usize>);

impl Rows for ColumnOrder {
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let size = self.0.format.block_bytes();
        for stored in self.0.read_rows(rows)?.chunks_exact(self.0.row_bytes()) {
            for run in self.1.chunk_by(|column, next| column + 1 == *next) {
                bytes.extend_from_slice(&stored[run[0] * size..][..run.len() * size]);
            }
        }
        Ok(())
    }
}

struct Mapped(Tensor, fn(f32) -> f32);

impl Rows for Mapped {
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend(self.0.values(rows)?.into_iter().flat_map(|value| self.1(value).to_le_bytes()));
        Ok(())
    }
}
