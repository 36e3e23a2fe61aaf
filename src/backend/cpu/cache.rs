//! One layer's KV pages, laid out for the attention kernel.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::aligned::Aligned;
use super::inputs::quantize;
use super::pool::Pool;
use super::rows::HeadReader;
use crate::Result;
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
    halves: Aligned<f16>,
    quants: Aligned<i8>,
    /// By page, head, group of columns, then position.
    scales: Aligned<f32>,
}

/// One head's part of a page.
#[derive(Clone, Copy)]
pub(super) enum Sheet<'a> {
    Halves(&'a [f16]),
    Bytes { quants: &'a [i8], scales: &'a [[f32; PAGE]] },
}

impl Sheet<'_> {
    #[inline(always)]
    pub fn start(&self) -> *const u8 {
        match *self {
            Self::Halves(halves) => halves.as_ptr().cast(),
            Self::Bytes { quants, .. } => quants.as_ptr().cast(),
        }
    }
}

impl Plane {
    fn new(kind: CacheType, rows: usize, columns: usize) -> Result<Self> {
        let (half_rows, byte_rows) = if kind == CacheType::F16 { (rows, 0) } else { (0, rows) };
        Ok(Self {
            columns,
            halves: Aligned::zeros(half_rows.saturating_mul(columns))?,
            quants: Aligned::zeros(byte_rows.saturating_mul(columns))?,
            scales: Aligned::zeros(byte_rows.saturating_mul(columns.div_ceil(GROUP)))?,
        })
    }

    fn resize(&mut self, rows: usize) -> Result<()> {
        // Writing the new zeros would take their memory at once.
        fn resize<T: bytemuck::Pod>(all: &mut Aligned<T>, length: usize) -> Result<()> {
            if !all.is_empty() && all.len() != length {
                let kept = length.min(all.len());
                let mut resized = Aligned::zeros(length)?;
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

    /// The sheets at `indices`, which rise.
    fn sheets_mut(&mut self, indices: impl Iterator<Item = usize>) -> Vec<SheetMut<'_>> {
        /// Empty if `rest` is.
        fn take<'a, T>(rest: &mut &'a mut [T], skipped: usize, length: usize) -> &'a mut [T] {
            rest.split_off_mut(..(skipped + 1) * length).map_or(&mut [], |part| &mut part[skipped * length..])
        }
        let (mut halves, mut quants, mut scales) = (&mut *self.halves, &mut *self.quants, &mut *self.scales);
        let mut next = 0;
        let sheet = |index: usize| {
            let skipped = index - std::mem::replace(&mut next, index + 1);
            SheetMut {
                halves: take(&mut halves, skipped, self.columns * PAGE),
                quants: take(&mut quants, skipped, self.columns * PAGE),
                scales: take(&mut scales, skipped, self.columns.div_ceil(GROUP) * PAGE),
            }
        };
        indices.map(sheet).collect()
    }
}

/// A [`Sheet`] to write, with the fields of [`Plane`].
struct SheetMut<'a> {
    halves: &'a mut [f16],
    quants: &'a mut [i8],
    scales: &'a mut [f32],
}

impl SheetMut<'_> {
    /// `steps` are the distances between positions and between columns.
    #[inline(always)]
    fn write(&mut self, position: usize, steps: [usize; 2], values: &[f32]) {
        for (group, values) in values.chunks(GROUP).enumerate() {
            let start = position * steps[0] + group * GROUP * steps[1];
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
                self.scales[group * PAGE + position] = bytes.scale;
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

    /// For a prefetch, so the page need not be in use.
    #[inline(always)]
    pub fn address_of_keys(&self, page: u32, head: usize) -> *const u8 {
        let bytes = self.keys.columns * PAGE * if self.keys.quants.is_empty() { 2 } else { 1 };
        let sheet = (page as usize).wrapping_mul(self.shape.heads).wrapping_add(head);
        self.keys(0, 0).start().wrapping_add(sheet.wrapping_mul(bytes))
    }

    pub fn page_bytes(&mut self, page: usize) -> impl Iterator<Item = &mut [u8]> {
        let rows = self.shape.heads * PAGE;
        [&mut self.keys, &mut self.values].into_iter().flat_map(move |plane| plane.bytes(page * rows, rows))
    }

    pub fn write<S: Simd>(
        &mut self,
        simd: S,
        pool: &Pool,
        batch: &Batch,
        keys: &HeadReader<'_>,
        values: &HeadReader<'_>,
    ) {
        let Self { shape, padded_size, .. } = *self;
        let slots = batch.positions().map(|(span, position)| span.cache_slot(shape.group, position));
        let mut slots: Vec<_> = slots.zip(0..).collect();
        slots.sort_unstable();
        let pages: Vec<_> = slots.chunk_by(|a, b| a.0 / PAGE == b.0 / PAGE).collect();
        let indices = pages.iter().flat_map(|slots| (slots[0].0 / PAGE * shape.heads..).take(shape.heads));
        let mut sheets: Vec<_> =
            self.keys.sheets_mut(indices.clone()).into_iter().zip(self.values.sheets_mut(indices)).collect();
        // A few tokens are not worth sharing out.
        let height = if slots.len() < PAGE { sheets.len() } else { 1 };
        pool.fill(&mut sheets, height, &[0, 1], |mut block| {
            let [mut key, mut value] = shape.sizes.map(|size| vec![0.0; size]);
            simd.vectorize(
                #[inline(always)]
                || {
                    for index in block.rows() {
                        let (key_sheet, value_sheet) = &mut block.row(index)[0];
                        for &(slot, token) in pages[index / shape.heads] {
                            keys.read(simd, token, index % shape.heads, &mut key);
                            key_sheet.write(slot % PAGE, [1, PAGE], &key);
                            if !shape.values_in_keys {
                                values.read(simd, token, index % shape.heads, &mut value);
                                value_sheet.write(slot % PAGE, [padded_size, 1], &value);
                            }
                        }
                    }
                },
            );
        });
    }
}
