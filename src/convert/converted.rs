//! A tensor that is converted as it is read.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::choice::Item;
use crate::Result;
use crate::format::{Storage, Tensor};

impl Item {
    pub fn converted(&self) -> Tensor {
        Tensor { format: self.format(), storage: Arc::new(self.clone()), offset: 0, ..self.tensor.clone() }
    }

    /// The rows of one expert, or all.
    pub fn height(&self) -> usize {
        self.tensor.shape.iter().rev().nth(1).copied().unwrap_or(1)
    }

    fn rows_of(&self, bytes: &Range<u64>) -> Range<usize> {
        let row_bytes = self.format().row_bytes(self.tensor.columns()).max(1) as u64;
        (bytes.start / row_bytes) as usize..(bytes.end / row_bytes) as usize
    }
}

/// Read by whole rows, as [`Tensor`] does.
impl Storage for Item {
    fn size(&self) -> u64 {
        self.bytes_in(self.format())
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let Range { mut start, end } = self.rows_of(&range);
        let height = self.height();
        let format = self.format();
        let columns = self.tensor.columns();
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut rest = &mut bytes[..];
        while start < end {
            let rows = start..end.min((start + 1).next_multiple_of(height));
            let importance = self.importance.of_expert(start / height, columns)?;
            let converted;
            (converted, rest) = rest.split_at_mut(rows.len() * format.row_bytes(columns));
            start = rows.end;
            self.tensor.convert(&self.tensor.read_rows(rows)?, format, importance.as_deref(), converted)?;
        }
        Ok(bytes.into())
    }
}
