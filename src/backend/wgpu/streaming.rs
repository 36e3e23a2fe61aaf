//! Passes [hosted](crate::graph::Hosted) weights through the device, one product at a time.
//!
//! The host keeps them as the kernels read them: repacking them for every step would take longer than the CPU's products.

use std::collections::HashMap;

use wgpu::{Buffer, BufferUsages, MapMode};

use super::context::{Context, Signal};
use super::dispatch::record;
use super::receipt;
use super::weights::{Shard, Stack};
use crate::Result;
use crate::graph::{MatMul, Matrix, Memory, Plan};

/// The host fills one while the device empties the other.
const STAGING_BUFFERS: usize = 2;
/// A copy of this size takes far longer than its submission.
const MOST_CHUNK_BYTES: u64 = 16 << 20;

pub(super) struct Streamer {
    /// Every product's first shard goes to the first buffer, and so on.
    room: Vec<Buffer>,
    /// By node, the bytes of each shard.
    stowed: HashMap<usize, Vec<Vec<u8>>>,
    /// The next to be filled is first. Each is mapped, or will be at its signal.
    staging: Vec<(Buffer, Option<Signal>)>,
    chunk_bytes: usize,
}

/// What a plan's streaming takes of the device.
pub(super) fn memory(plan: &Plan) -> Memory {
    let streamed = plan.hosted_products().filter(|_| plan.hosted.streams_from.is_some());
    let room = streamed.map(|(_, op)| op.weights.iter().map(Matrix::size).sum()).max().unwrap_or(0);
    Memory { weights: room, cache: 0, scratch: STAGING_BUFFERS as u64 * chunk_bytes(room) }
}

fn chunk_bytes(room: u64) -> u64 {
    room.div_ceil(16).next_multiple_of(16).min(MOST_CHUNK_BYTES)
}

impl Streamer {
    /// `None` unless the plan streams.
    pub async fn new(context: &Context, plan: &Plan) -> Result<Option<Self>> {
        if plan.hosted.streams_from.is_none() {
            return Ok(None);
        }
        let mut largest = Vec::<u64>::new();
        for (_, op) in plan.hosted_products() {
            let sizes = Stack::of(op).shard_bytes(context)?;
            largest.resize(largest.len().max(sizes.len()), 0);
            largest.iter_mut().zip(sizes).for_each(|(largest, size)| *largest = size.max(*largest));
        }
        let room = largest.into_iter().map(|bytes| context.try_storage(bytes)).collect::<Result<_>>()?;
        let chunk_bytes = chunk_bytes(memory(plan).weights);
        let mut staging = vec![];
        for _ in 0..STAGING_BUFFERS {
            let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
            let buffer = context.buffer(chunk_bytes + receipt::BYTES, usage);
            context.wait([context.map(&buffer, MapMode::Write, buffer.size())]).await?;
            staging.push((buffer, None));
        }
        Ok(Some(Self { room, stowed: HashMap::new(), staging, chunk_bytes: chunk_bytes as usize }))
    }

    /// Reads a product's weights. Gives the shards as they will be after [`Self::refill`].
    pub async fn stow(&mut self, context: &Context, node: usize, op: &MatMul) -> Result<Vec<Shard>> {
        let (shards, bytes) = Stack::of(op).stow(context, &self.room).await?;
        self.stowed.insert(node, bytes);
        Ok(shards)
    }

    /// The queue runs the copies after all that has been submitted, so the product before may still be running.
    pub async fn refill(&mut self, context: &Context, node: usize) -> Result<()> {
        for (bytes, target) in self.stowed[&node].iter().zip(&self.room) {
            for (index, chunk) in bytes.chunks(self.chunk_bytes).enumerate() {
                let (staging, signal) = &mut self.staging[0];
                context.wait(signal.take()).await?;
                let length = chunk.len() as u64;
                let mut encoder = context.encoder();
                encoder.copy_buffer_to_buffer(staging, 0, target, (index * self.chunk_bytes) as u64, length);
                let stamp = context.receipt().stamp_copies(&mut encoder, staging, length);
                record(context, &mut encoder, &[], None);

                let view = staging.get_mapped_range_mut(..length + receipt::BYTES);
                let mut view = view.map_err(|cause| context.failed(cause))?;
                view.slice(..chunk.len()).copy_from_slice(chunk);
                view.slice(chunk.len()..).copy_from_slice(&stamp.to_le_bytes());
                drop(view);
                staging.unmap();
                context.submit(encoder);
                *signal = Some(context.map(staging, MapMode::Write, staging.size()));
                self.staging.rotate_left(1);
            }
        }
        context.check()
    }
}
