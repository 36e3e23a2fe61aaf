//! The driver's compiled pipelines, kept between runs.
//!
//! Safety: wgpu requires that a cache's data came from `PipelineCache::get_data`. Only that is ever written to
//! the record, whose checksum turns away a file that was damaged or made for another adapter or driver.
#![allow(unsafe_code)]

use std::cell::Cell;

use crate::backend::record::Record;

/// Drivers never drop a pipeline, so a cache that has grown beyond this starts again.
const MOST_BYTES: usize = 32 << 20;

pub(super) struct PipelineCache {
    cache: wgpu::PipelineCache,
    record: Record,
    /// Whether a pipeline was made since the last save.
    used: Cell<bool>,
    /// The size of the data on disk.
    pub saved: Cell<usize>,
}

impl PipelineCache {
    pub fn open(device: &wgpu::Device, record: Record) -> Option<Self> {
        if !device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let data = record.read().filter(|data| data.len() <= MOST_BYTES);
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: data.as_deref(), fallback: true };
        // SAFETY: see the top of this file.
        let cache = unsafe { device.create_pipeline_cache(&descriptor) };
        Some(Self { cache, record, used: false.into(), saved: data.map_or(0, |data| data.len()).into() })
    }

    pub fn for_new_pipeline(&self) -> &wgpu::PipelineCache {
        self.used.set(true);
        &self.cache
    }

    /// Writes the cache if it has grown. Where that fails, pipelines are merely compiled again next time.
    pub fn save(&self) {
        if self.used.take()
            && let Some(data) = self.cache.get_data()
            && self.saved.replace(data.len()) != data.len()
            && let Err(cause) = self.record.write(&data)
        {
            tracing::debug!("{} cannot be written: {cause}", self.record.path.display());
        }
    }
}
