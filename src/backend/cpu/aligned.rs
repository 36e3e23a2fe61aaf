//! A slice that starts at a page of memory, so that no load from it crosses a cache line without need.

use std::ops::{Deref, DerefMut, Range};

use bytemuck::Zeroable;

use crate::Result;
use crate::backend::host;

const ALIGNMENT: usize = 4096;

pub(super) struct Aligned<T> {
    all: Vec<T>,
    used: Range<usize>,
}

impl<T: Zeroable> Aligned<T> {
    /// They take up no memory until they are written, which an allocation with that alignment would.
    pub fn zeros(length: usize) -> Result<Self> {
        let spare = if length == 0 { 0 } else { ALIGNMENT / size_of::<T>() };
        let all = host::zeros::<T>(length.saturating_add(spare))?;
        let start = all.as_ptr().align_offset(ALIGNMENT).min(spare);
        Ok(Self { all, used: start..start + length })
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.all[self.used.clone()]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.all[self.used.clone()]
    }
}
