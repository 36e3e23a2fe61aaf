//! Where a tensor's rows lie in its file, for the checks on zeros.

use std::ops::Range;

use super::Tensor;

/// Smaller tensors, such as gates that start at zero, prove nothing.
const SMALLEST_MATRIX_BYTES: u64 = 4096;

pub(super) struct Extent {
    pub name: String,
    pub bytes: Range<u64>,
    pub row_bytes: u64,
}

impl Extent {
    pub fn of(tensor: &Tensor) -> Self {
        Self {
            name: tensor.name.clone(),
            bytes: tensor.offset..tensor.offset + tensor.size(),
            row_bytes: tensor.row_bytes() as u64,
        }
    }

    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub fn rows(&self) -> u64 {
        self.size() / self.row_bytes
    }

    /// Biases and norm weights can be zero in any part.
    pub fn is_matrix(&self) -> bool {
        self.size() >= SMALLEST_MATRIX_BYTES
            && self.rows() > 1
            && !["bias", "norm", "Norm"].iter().any(|part| self.name.contains(part))
    }
}
