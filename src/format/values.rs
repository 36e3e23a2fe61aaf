//! A tensor's rows as numbers, and in other formats.

use std::ops::Range;

use super::Tensor;
use crate::error::{Error, Result, ensure, error};
use crate::quant::{F8_NAN, Format, Plain};
use crate::simd::MAX_LANES;

impl Tensor {
    /// The values of `rows`, which are all finite.
    pub fn values(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let stored = self.read_rows(rows.clone())?;
        let mut values = vec![0.0; rows.len() * self.columns()];
        self.format.decode(&stored, &mut values);
        self.ensure_fit(&values, Format::F32)?;
        Ok(values)
    }

    /// Encodes `stored`, some of this tensor's rows, in `format`. If they are in that already, they are checked and
    /// copied. See [`Plain::importance`].
    pub fn convert(
        &self,
        stored: &[u8],
        format: Format,
        importance: Option<&[f32]>,
        converted: &mut [u8],
    ) -> Result<()> {
        let columns = self.columns();
        let from = self.format.row_bytes(columns);
        let to = format.row_bytes(columns);
        // As many rows as an encoder takes at once, so that they stay in the processor's cache.
        let mut values = vec![0.0; (stored.len() / from).min(MAX_LANES) * columns];
        for (stored, converted) in stored.chunks(MAX_LANES * from).zip(converted.chunks_mut(MAX_LANES * to)) {
            let values = &mut values[..stored.len() / from * columns];
            self.format.decode(stored, values);
            if format == self.format {
                self.ensure_fit(values, Format::F32)?;
                converted.copy_from_slice(stored);
            } else {
                self.ensure_fit(values, format)?;
                let encode = format.encoder().expect("only formats that can be written are chosen");
                encode(Plain { values, columns, importance }, converted);
            }
        }
        Ok(())
    }

    /// Refuses NaN among `stored`, some of its rows, in the format whose NaN would not reach a kernel's result.
    pub fn ensure_numbers(&self, stored: &[u8]) -> Result<()> {
        let has_nan = || stored.iter().fold(0, |largest, code| largest.max(code & 0x7f)) == F8_NAN;
        if self.format == Format::F8_E4M3 && has_nan() { Err(self.damaged()) } else { Ok(()) }
    }

    fn damaged(&self) -> Error {
        error!(
            InvalidModel,
            "tensor {} holds NaN or infinite weights, so the model is damaged. Download or convert it again",
            self.name
        )
    }

    /// Encoding would turn NaN into ordinary numbers, and large numbers into infinity.
    fn ensure_fit(&self, values: &[f32], format: Format) -> Result<()> {
        // As integers, magnitudes keep their order, and NaN is above infinity.
        let largest = values.iter().fold(0, |largest: i32, value| largest.max(value.abs().to_bits() as i32));
        let largest = f32::from_bits(largest as u32);
        if !largest.is_finite() {
            return Err(self.damaged());
        }
        ensure!(
            largest <= format.largest_weight(),
            InvalidModel,
            "tensor {} holds a weight of {largest:e}, too large for {}. Keep it in BF16 or F32, or check that the \
             model is sound",
            self.name,
            format.name()
        );
        Ok(())
    }
}
