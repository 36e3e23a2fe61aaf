//! One layer's KV pages, laid out for the attention kernel.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::inputs::quantize;
use super::rows::HeadReader;
use crate::Result;
use crate::backend::host;
use crate::graph::{Batch, Cache, CacheType, PAGE};
use crate::quant::GROUP;
use crate::simd::Simd;

pub(super) struct Pages {
    pub shape: Cache,
    /// The size of a value's head, rounded up to the width of the kernel's tile.
    pub padded_size: usize,
    /// By page, head, column, then position: a vector of scores needs no sum across lanes.
    keys: Plane,
    /// By page, head, position, then padded column.
    values: Plane,
}

/// All keys or all values. Either `halves` is empty, or the other two are.
struct Plane {
    columns: usize,
    halves: Vec<f16>,
    quants: Vec<i8>,
    /// By page, head, group of columns, then position.
    scales: Vec<f32>,
}

/// One head's part of a page.
#[derive(Clone, Copy)]
pub(super) enum Sheet<'a> {
    Halves(&'a [f16]),
    Bytes { quants: &'a [i8], scales: &'a [[f32; PAGE]] },
}

impl Sheet<'_> {
    #[inline(always)]
    pub fn prefetch<S: Simd>(&self, simd: S) {
        let bytes: &[u8] = match *self {
            Self::Halves(halves) => bytemuck::cast_slice(halves),
            Self::Bytes { quants, .. } => bytemuck::cast_slice(quants),
        };
        simd.prefetch(bytes.as_ptr(), bytes.len());
    }
}

impl Plane {
    fn new(kind: CacheType, rows: usize, columns: usize) -> Result<Self> {
        let (half_rows, byte_rows) = if kind == CacheType::F16 { (rows, 0) } else { (0, rows) };
        Ok(Self {
            columns,
            halves: host::zeros(half_rows.saturating_mul(columns))?,
            quants: host::zeros(byte_rows.saturating_mul(columns))?,
            scales: host::zeros(byte_rows.saturating_mul(columns.div_ceil(GROUP)))?,
        })
    }

    fn resize(&mut self, rows: usize) -> Result<()> {
        // `Vec::resize` would write the new zeros, and so take their memory at once.
        fn resize<T: bytemuck::Pod>(all: &mut Vec<T>, length: usize) -> Result<()> {
            if !all.is_empty() && all.len() != length {
                let kept = length.min(all.len());
                let mut resized = host::zeros(length)?;
                resized[..kept].copy_from_slice(&all[..kept]);
                *all = resized;
            }
            Ok(())
        }
        resize(&mut self.halves, rows.saturating_mul(self.columns))?;
        resize(&mut self.quants, rows.saturating_mul(self.columns))?;
        resize(&mut self.scales, rows.saturating_mul(self.columns.div_ceil(GROUP)))
    }

    #[inline(always)]
    fn sheet(&self, index: usize) -> Sheet<'_> {
        let length = self.columns * PAGE;
        let groups = self.columns.div_ceil(GROUP);
        if self.quants.is_empty() {
            return Sheet::Halves(&self.halves[index * length..][..length]);
        }
        let scales = &self.scales.as_chunks().0[index * groups..][..groups];
        Sheet::Bytes { quants: &self.quants[index * length..][..length], scales }
    }

    fn bytes(&mut self, first_row: usize, rows: usize) -> [&mut [u8]; 3] {
        fn part<T: bytemuck::Pod>(all: &mut [T], first_row: usize, rows: usize, width: usize) -> &mut [u8] {
            bytemuck::cast_slice_mut(
                all.get_mut(first_row * width..(first_row + rows) * width).unwrap_or_default(),
            )
        }
        [
            part(&mut self.halves, first_row, rows, self.columns),
            part(&mut self.quants, first_row, rows, self.columns),
            part(&mut self.scales, first_row, rows, self.columns.div_ceil(GROUP)),
        ]
    }

    /// Stores a position of a sheet. `steps` are the distances between positions and between columns.
    #[inline(always)]
    fn write(&mut self, sheet: usize, position: usize, steps: [usize; 2], values: &[f32]) {
        let start = sheet * self.columns * PAGE + position * steps[0];
        for (group, values) in values.chunks(GROUP).enumerate() {
            let start = start + group * GROUP * steps[1];
            if self.quants.is_empty() {
                let halves = &mut [f16::ZERO; GROUP][..values.len()];
                halves.convert_from_f32_slice(values);
                scatter(halves, &mut self.halves[start..], steps[1]);
            } else {
                let mut padded = [0.0; GROUP];
                padded[..values.len()].copy_from_slice(values);
                let bytes = quantize(&padded);
                scatter(
                    &bytemuck::cast_slice(&bytes.quants)[..values.len()],
                    &mut self.quants[start..],
                    steps[1],
                );
                self.scales[(sheet * self.columns.div_ceil(GROUP) + group) * PAGE + position] = bytes.scale;
            }
        }
    }
}

#[inline(always)]
fn scatter<T: Copy>(values: &[T], target: &mut [T], step: usize) {
    if step == 1 {
        return target[..values.len()].copy_from_slice(values);
    }
    for (index, &value) in values.iter().enumerate() {
        target[index * step] = value;
    }
}

impl Pages {
    pub fn new(shape: Cache, slots: usize, tile_width: usize) -> Result<Self> {
        let padded_size = shape.sizes[1].next_multiple_of(tile_width);
        let rows = slots.saturating_mul(shape.heads);
        let keys = Plane::new(shape.types[0], rows, shape.sizes[0])?;
        let values = Plane::new(shape.types[1], rows, if shape.values_in_keys { 0 } else { padded_size })?;
        Ok(Self { shape, padded_size, keys, values })
    }

    pub fn resize(&mut self, slots: usize) -> Result<()> {
        let rows = slots.saturating_mul(self.shape.heads);
        self.keys.resize(rows)?;
        self.values.resize(rows)
    }

    #[inline(always)]
    pub fn keys(&self, page: usize, head: usize) -> Sheet<'_> {
        self.keys.sheet(page * self.shape.heads + head)
    }

    #[inline(always)]
    pub fn values(&self, page: usize, head: usize) -> Sheet<'_> {
        self.values.sheet(page * self.shape.heads + head)
    }

    pub fn page_bytes(&mut self, page: usize) -> impl Iterator<Item = &mut [u8]> {
        let rows = self.shape.heads * PAGE;
        [&mut self.keys, &mut self.values].into_iter().flat_map(move |plane| plane.bytes(page * rows, rows))
    }

    #[inline(always)]
    pub fn write<S: Simd>(&mut self, simd: S, batch: &Batch, keys: &HeadReader<'_>, values: &HeadReader<'_>) {
        let [mut key, mut value] = self.shape.sizes.map(|size| vec![0.0; size]);
        for (token, (span, position)) in batch.positions().enumerate() {
            let slot = span.cache_slot(self.shape.group, position);
            for head in 0..self.shape.heads {
                let sheet = slot / PAGE * self.shape.heads + head;
                keys.read(simd, token, head, &mut key);
                self.keys.write(sheet, slot % PAGE, [1, PAGE], &key);
                if !self.shape.values_in_keys {
                    values.read(simd, token, head, &mut value);
                    self.values.write(sheet, slot % PAGE, [self.padded_size, 1], &value);
                }
            }
        }
    }
}
