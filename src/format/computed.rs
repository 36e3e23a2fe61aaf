//! Tensors whose values a function computes as they are read.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Storage, Tensor};
use crate::Result;
use crate::quant::Format;

/// Any part of it can be read, so its tensor may be given another shape.
struct Computed<F> {
    rows: F,
    count: usize,
    row_bytes: u64,
}

impl<F: Fn(Range<usize>) -> Result<Vec<f32>> + Send + Sync> Storage for Computed<F> {
    fn size(&self) -> u64 {
        self.count as u64 * self.row_bytes
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let first = range.start / self.row_bytes;
        let values = (self.rows)(first as usize..range.end.div_ceil(self.row_bytes) as usize)?;
        let bytes = &bytemuck::cast_slice::<_, u8>(&values)[(range.start % self.row_bytes) as usize..];
        Ok(bytes[..(range.end - range.start) as usize].to_vec().into())
    }
}

impl Tensor {
    /// A matrix in F32, of which `rows` gives any rows.
    pub fn computed(
        name: &str,
        [count, columns]: [usize; 2],
        rows: impl Fn(Range<usize>) -> Result<Vec<f32>> + Send + Sync + 'static,
    ) -> Self {
        let storage = Arc::new(Computed { rows, count, row_bytes: 4 * columns as u64 });
        Self { name: name.into(), format: Format::F32, shape: vec![count, columns], storage, offset: 0 }
    }

    /// Itself if each of its values is stored alone, and otherwise in F32.
    pub(super) fn without_blocks(&self) -> Self {
        if !self.format.has_blocks() {
            return self.clone();
        }
        let source = self.clone();
        Self::computed(&self.name, [self.rows(), self.columns()], move |rows| source.values(rows))
            .reshaped(&*self.shape)
    }

    /// Of a tensor that is stored or computed, and no other view.
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Self {
        Self { shape: shape.into(), ..self.clone() }
    }
}
