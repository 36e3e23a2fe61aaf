//! Seeded data for tests.

use std::sync::Arc;

use crate::engine::random::{draw, uniform};
use crate::format::Tensor;
use crate::graph::{Matrix, Norm};
use crate::quant::Format;

pub(crate) struct Random {
    seed: u64,
    drawn: u64,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { seed, drawn: 0 }
    }

    fn bits(&mut self) -> u64 {
        self.drawn += 1;
        draw(self.seed, self.drawn)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    /// Uniform between `-bound` and `bound`.
    pub fn floats(&mut self, count: usize, bound: f32) -> Vec<f32> {
        (0..count).map(|_| (2.0 * uniform(self.bits()) - 1.0) as f32 * bound).collect()
    }

    pub fn norm(&mut self, size: usize) -> Norm {
        Norm { weight: self.floats(size, 0.5).iter().map(|value| 1.0 + value).collect(), epsilon: 0.05 }
    }

    /// Its product with inputs of about 1 is about 1.
    pub fn matrix(&mut self, format: Format, rows: usize, columns: usize) -> Matrix {
        matrix(format, columns, &self.floats(rows * columns, (3.0 / columns as f32).sqrt()))
    }
}

pub(crate) fn matrix(format: Format, columns: usize, values: &[f32]) -> Matrix {
    let mut bytes = vec![0; format.row_bytes(values.len())];
    format.encoder().expect("a format that can be written")(values, &mut bytes);
    stored_matrix(format, columns, bytes)
}

pub(crate) fn stored_matrix(format: Format, columns: usize, bytes: Vec<u8>) -> Matrix {
    let shape = vec![bytes.len() / format.row_bytes(columns), columns];
    Matrix::new(Tensor { name: "test".into(), format, shape, storage: Arc::new(bytes), offset: 0 }, format)
}
