//! One layer's KV pages, laid out for the attention kernel.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::rows::HeadReader;
use crate::Result;
use crate::backend::host;
use crate::graph::{Batch, Cache, PAGE};
use crate::simd::Simd;

pub(super) struct Pages {
    pub shape: Cache,
    /// The head size, rounded up to the width of the kernel's tile.
    pub padded_size: usize,
    /// By page, head, column, then position: a vector of scores needs no sum across lanes.
    keys: Vec<f16>,
    /// By page, head, position, then padded column.
    values: Vec<f16>,
}

impl Pages {
    pub fn new(shape: Cache, slots: usize, tile_width: usize) -> Result<Self> {
        let padded_size = shape.head_size.next_multiple_of(tile_width);
        let zeros = |size: usize| host::zeros(slots.saturating_mul(shape.heads * size));
        Ok(Self { shape, padded_size, keys: zeros(shape.head_size)?, values: zeros(padded_size)? })
    }

    #[inline(always)]
    pub fn keys(&self, page: usize, head: usize) -> &[f16] {
        let length = self.shape.head_size * PAGE;
        &self.keys[(page * self.shape.heads + head) * length..][..length]
    }

    #[inline(always)]
    pub fn values(&self, page: usize, head: usize) -> &[f16] {
        let length = self.padded_size * PAGE;
        &self.values[(page * self.shape.heads + head) * length..][..length]
    }

    pub fn page_bytes(&mut self, page: usize) -> [&mut [u8]; 2] {
        [(&mut self.keys, self.shape.head_size), (&mut self.values, self.padded_size)].map(|(all, size)| {
            let length = self.shape.heads * size * PAGE;
            bytemuck::cast_slice_mut(&mut all[page * length..][..length])
        })
    }

    #[inline(always)]
    pub fn write<S: Simd>(&mut self, simd: S, batch: &Batch, keys: &HeadReader<'_>, values: &HeadReader<'_>) {
        let size = self.shape.head_size;
        let (mut floats, mut key) = (vec![0.0; size], vec![f16::ZERO; size]);
        for (token, (span, position)) in batch.positions().enumerate() {
            let slot = span.slot(self.shape.group, position);
            for head in 0..self.shape.heads {
                let page = slot / PAGE * self.shape.heads + head;
                keys.read(simd, token, head, &mut floats);
                key.convert_from_f32_slice(&floats);
                for (positions, &key) in
                    self.keys[page * size * PAGE..].as_chunks_mut::<PAGE>().0.iter_mut().zip(&key)
                {
                    positions[slot % PAGE] = key;
                }
                values.read(simd, token, head, &mut floats);
                self.values[(page * PAGE + slot % PAGE) * self.padded_size..][..size]
                    .convert_from_f32_slice(&floats);
            }
        }
    }
}
