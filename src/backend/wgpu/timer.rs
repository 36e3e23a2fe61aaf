//! Times each dispatch on the device, with timestamp queries.

use std::time::Duration;

use wgpu::{Buffer, BufferUsages, CommandEncoder, MapMode, QuerySet};

use super::context::Context;
use crate::backend::Timing;
use crate::error::{Result, ensure};

/// WebGPU's largest query set.
const QUERIES: u32 = 4096;

#[derive(Default)]
pub(super) struct Timer {
    sets: Vec<QuerySet>,
    /// The node and the kernel of each pair of queries that has been written.
    dispatches: Vec<(usize, String)>,
}

impl Timer {
    pub fn new(context: &Context) -> Result<Self> {
        ensure!(
            context.device.features().contains(wgpu::Features::TIMESTAMP_QUERY),
            Unsupported,
            "{} has no timestamp queries, so its kernels cannot be timed. Run without a profile",
            context.info.name
        );
        Ok(Self::default())
    }

    /// For a pass that holds one dispatch.
    pub fn around(
        &mut self,
        context: &Context,
        node: usize,
        kernel: String,
    ) -> wgpu::ComputePassTimestampWrites<'_> {
        let first = 2 * self.dispatches.len() as u32;
        if first.is_multiple_of(QUERIES) {
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: QUERIES };
            self.sets.push(context.device.create_query_set(&descriptor));
        }
        self.dispatches.push((node, kernel));
        wgpu::ComputePassTimestampWrites {
            query_set: &self.sets[self.sets.len() - 1],
            beginning_of_pass_write_index: Some(first % QUERIES),
            end_of_pass_write_index: Some(first % QUERIES + 1),
        }
    }

    fn resolve(&self, context: &Context, encoder: &mut CommandEncoder) -> Buffer {
        let count = 2 * self.dispatches.len() as u32;
        let resolved =
            context.buffer(8 * u64::from(count), BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        for (first, set) in (0..).step_by(QUERIES as usize).zip(&self.sets) {
            encoder.resolve_query_set(set, 0..QUERIES.min(count - first), &resolved, 8 * u64::from(first));
        }
        let readback = context.buffer(resolved.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        encoder.copy_buffer_to_buffer(&resolved, 0, &readback, 0, None);
        readback
    }

    pub async fn read(self, context: &Context) -> Result<Vec<Timing>> {
        let mut encoder = context.encoder();
        let readback = self.resolve(context, &mut encoder);
        context.submit(encoder);
        context.wait([context.map(&readback, MapMode::Read, readback.size())]).await?;
        let view = readback.get_mapped_range(..).map_err(|cause| context.failed(cause))?;
        let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&view);
        let time =
            |ticks: u64| Duration::from_nanos((ticks as f64 * f64::from(context.timestamp_period())) as u64);
        let timing = |((node, kernel), &[start, end]): (_, &[u64; 2])| Timing {
            node,
            kernel,
            start: time(start.saturating_sub(ticks[0][0])),
            duration: time(end.saturating_sub(start)),
        };
        Ok(self.dispatches.into_iter().zip(&ticks).map(timing).collect())
    }
}
