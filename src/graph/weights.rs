//! Weights as ops refer to them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::Result;
use crate::format::Tensor;
use crate::quant::Format;
use crate::simd::MAX_LANES;

/// A small weight, such as a norm's or a bias, already decoded.
pub(crate) type Vector = Arc<[f32]>;

/// A matrix that stays in its file until a back end reads it, a few rows at a time.
#[derive(Clone)]
pub(crate) struct Matrix {
    tensor: Arc<Tensor>,
    /// What the back end gets. Where the file has another, rows are converted as they are read.
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    /// Whether it is one of an adapter's two factors.
    pub is_adapter: bool,
    /// Factors that its rows, as they are read, still lack: one for all, or one for each expert.
    pub scales: Option<Vector>,
}

impl Matrix {
    pub fn new(tensor: Tensor, format: Format) -> Self {
        Self {
            rows: tensor.rows(),
            columns: tensor.columns(),
            format,
            tensor: Arc::new(tensor),
            is_adapter: false,
            scales: None,
        }
    }

    pub fn of_adapter(tensor: Tensor) -> Self {
        Self { is_adapter: true, ..Self::new(tensor, Format::F16) }
    }

    pub fn name(&self) -> &str {
        &self.tensor.name
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// See [`Self::scales`].
    #[inline]
    pub fn scale_of(&self, row: usize) -> f32 {
        self.scales.as_ref().map_or(1.0, |scales| scales[row / self.rows.div_ceil(scales.len())])
    }

    pub fn row_bytes(&self) -> usize {
        self.format.row_bytes(self.columns)
    }

    pub fn size(&self) -> u64 {
        self.rows as u64 * self.row_bytes() as u64
    }

    /// Whether the two are one weight, as a tied embedding and head are.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tensor, &other.tensor)
    }

    pub fn read(&self, rows: Range<usize>) -> Result<Cow<'_, [u8]>> {
        if self.tensor.format == self.format {
            let stored = self.tensor.read_rows(rows)?;
            return self.tensor.ensure_numbers(&stored).map(|()| stored);
        }
        let mut converted = vec![0; rows.len() * self.row_bytes()];
        let stored = self.tensor.read_rows(rows)?;
        let parts = converted.par_chunks_mut(MAX_LANES * self.row_bytes());
        let stored = stored.par_chunks(MAX_LANES * self.tensor.format.row_bytes(self.columns));
        parts
            .zip(stored)
            .try_for_each(|(part, stored)| self.tensor.convert(stored, self.format, None, part))?;
        Ok(converted.into())
    }

    pub fn decode_row(&self, row: usize, values: &mut [f32]) -> Result<()> {
        self.format.decode(&self.read(row..row + 1)?, values);
        Ok(())
    }

    /// All the values of a small tensor.
    pub fn decode_vector(tensor: &Tensor) -> Result<Vector> {
        Ok(tensor.values(0..tensor.rows())?.into())
    }
}
