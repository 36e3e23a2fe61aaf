//! Tensors of seeded random values that take no memory and are read at the speed of a copy.
//!
//! Encoding every weight would take minutes. Instead a small stock of runs is encoded once, and each run of a
//! tensor is drawn from it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::format::{Storage, Tensor};
use crate::quant::{Format, Plain};
use crate::random::{draw, uniform};

/// A multiple of every format's block.
const RUN_VALUES: usize = 256;
/// More than [`RUN_VALUES`], so that matrices have full rank.
const STOCK_RUNS: usize = 512;

/// A bell curve that ends three deviations from its mean.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub mean: f32,
    pub deviation: f32,
}

impl Spread {
    pub const NORM: Self = Self { mean: 1.0, deviation: 0.1 };

    pub fn centered(deviation: f32) -> Self {
        Self { mean: 0.0, deviation }
    }

    /// Of a matrix whose products are about as large as its inputs.
    pub fn preserving(columns: usize) -> Self {
        Self::centered((columns as f32).sqrt().recip())
    }

    fn value(self, index: u64) -> f32 {
        let sum: f64 = (0..3).map(|seed| uniform(draw(seed, index))).sum();
        self.mean + self.deviation * (2.0 * sum - 3.0) as f32
    }
}

/// Makes tensors, which share a stock where their format and spread agree.
#[derive(Default)]
pub(crate) struct Noise {
    stocks: HashMap<(Format, [u32; 2]), Arc<[u8]>>,
}

impl Noise {
    /// Its values follow from its name, its format, which must have an encoder, and its spread.
    pub fn tensor(&mut self, name: &str, format: Format, shape: &[usize], spread: Spread) -> Tensor {
        let key = (format, [spread.mean, spread.deviation].map(f32::to_bits));
        let stock = self.stocks.entry(key).or_insert_with(|| {
            let values: Vec<_> = (0..STOCK_RUNS * RUN_VALUES).map(|at| spread.value(at as u64)).collect();
            let mut bytes = vec![0; format.row_bytes(values.len())];
            format.encoder().expect("a quantization has only formats that can be written")(
                Plain { values: &values, columns: RUN_VALUES, importance: None },
                &mut bytes,
            );
            bytes.into()
        });
        let seed = name.bytes().fold(0, |seed, byte| draw(seed, byte.into()));
        let storage = Arc::new(Drawn { stock: stock.clone(), seed });
        Tensor { name: name.into(), format, shape: shape.into(), storage, offset: 0 }
    }
}

/// An endless file.
struct Drawn {
    stock: Arc<[u8]>,
    seed: u64,
}

impl Storage for Drawn {
    fn size(&self) -> u64 {
        u64::MAX
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let run_bytes = self.stock.len() / STOCK_RUNS;
        let length = (range.end - range.start) as usize;
        let mut run = range.start / run_bytes as u64;
        let mut skipped = (range.start % run_bytes as u64) as usize;
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let drawn = (draw(self.seed, run) % STOCK_RUNS as u64) as usize;
            let taken = (run_bytes - skipped).min(length - bytes.len());
            bytes.extend_from_slice(&self.stock[drawn * run_bytes + skipped..][..taken]);
            run += 1;
            skipped = 0;
        }
        Ok(bytes.into())
    }
}
