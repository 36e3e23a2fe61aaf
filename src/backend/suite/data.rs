//! Seeded data for cases and tests.

use std::sync::Arc;

use crate::format::Tensor;
use crate::graph::{Matrix, Norm, Pairing, Rotation};
use crate::quant::{Format, GROUP, Plain};
use crate::random::{draw, uniform};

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

    /// Its weights have one magnitude in each group, so that a case's inputs stay exact in 8 bits.
    pub fn exact_norm(&mut self, size: usize) -> Norm {
        let norm = self.norm(size);
        let signed = |column: usize| norm.weight[column / GROUP * GROUP] * [1.0, -1.0][self.below(2)];
        Norm { weight: (0..size).map(signed).collect(), ..norm }
    }

    /// Its product with inputs of about 1 is about 1.
    pub fn matrix(&mut self, format: Format, rows: usize, columns: usize) -> Matrix {
        let bound = (3.0 / columns as f32).sqrt();
        if format.is_dense() && format.encoder().is_some() {
            return matrix(format, columns, &self.floats(rows * columns, bound));
        }
        // Files fill the range of these two, and keep a scale beside them.
        let range = match format {
            Format::NVFP4 => Some(1500.0),
            Format::F8_E4M3 => Some(230.0),
            _ => None,
        };
        let blocks: Vec<_> = (0..37).map(|_| self.block(format, range.unwrap_or(bound))).collect();
        let count = rows * columns / format.block_values();
        let bytes = (0..count).flat_map(|_| &blocks[self.below(37)]).copied().collect();
        let mut matrix = stored_matrix(format, columns, bytes);
        matrix.scales = range.map(|range| [self.norm(1).weight[0] * bound / range].into());
        matrix
    }

    /// Random bytes, which reach bit patterns that no encoder writes, with values up to about `bound`.
    fn block(&mut self, format: Format, bound: f32) -> Vec<u8> {
        let mut values = vec![0.0; format.block_values()];
        loop {
            let block: Vec<u8> = (0..format.block_bytes()).map(|_| self.bits() as u8).collect();
            format.decode(&block, &mut values);
            if values.iter().all(|value| value.abs() < 2.0 * bound)
                && values.iter().any(|value| value.abs() > bound / 2.0)
            {
                return block;
            }
        }
    }
}

pub(crate) fn matrix(format: Format, columns: usize, values: &[f32]) -> Matrix {
    let mut bytes = vec![0; format.row_bytes(values.len())];
    format.encoder().expect("a format that can be written")(
        Plain { values, columns, importance: None },
        &mut bytes,
    );
    stored_matrix(format, columns, bytes)
}

pub(crate) fn stored_matrix(format: Format, columns: usize, bytes: Vec<u8>) -> Matrix {
    let shape = vec![bytes.len() / format.row_bytes(columns), columns];
    Matrix::new(Tensor { name: "test".into(), format, shape, storage: Arc::new(bytes), offset: 0 }, format)
}

pub(crate) fn rotation(pairs: usize, pairing: Pairing) -> Rotation {
    let frequencies = (0..pairs).map(|pair| 100f64.powf(-(pair as f64) / pairs as f64)).collect();
    Rotation { magnitude: 1.25, ..Rotation::new(frequencies, pairing) }
}
