//! Brings parts of a device's buffers to the host, with the proof that the work before them ran.

use wgpu::{Buffer, BufferUsages, CommandEncoder, MapMode};

use super::context::{Context, Signal};
use super::receipt;
use crate::Result;

pub(super) struct Readback {
    buffer: Buffer,
    /// Of the copies that are on their way.
    bytes: u64,
    /// What must follow them.
    receipt: [u8; receipt::BYTES as usize],
}

impl Readback {
    pub fn new(context: &Context, bytes: u64) -> Self {
        let buffer = context.buffer(bytes + receipt::BYTES, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        Self { buffer, bytes: 0, receipt: Default::default() }
    }

    /// Ends `encoder` with copies of these parts, each a buffer, an offset and a size, and submits it. Gives the signal
    /// that [`Self::read`] must wait for, unless there is nothing to read: the next receipt then covers this work too.
    pub fn submit<'a>(
        &mut self,
        context: &Context,
        mut encoder: CommandEncoder,
        parts: impl Iterator<Item = (&'a Buffer, u64, u64)> + Clone,
    ) -> Option<Signal> {
        let bytes = parts.clone().map(|(_, _, size)| size).sum();
        if bytes + receipt::BYTES > self.buffer.size() {
            *self = Self::new(context, bytes);
        }
        self.bytes = 0;
        for (source, offset, size) in parts {
            encoder.copy_buffer_to_buffer(source, offset, &self.buffer, self.bytes, size);
            self.bytes += size;
        }
        if bytes > 0 {
            self.receipt = context.receipt().copy_to(&mut encoder, &self.buffer, bytes);
        }
        context.submit(encoder);
        (bytes > 0).then(|| context.map(&self.buffer, MapMode::Read, bytes + receipt::BYTES))
    }

    /// Gives the parts, end to end, to `read`. With `needs_proof`, a wrong receipt is an error.
    pub fn read<T>(&self, context: &Context, needs_proof: bool, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        if self.bytes == 0 {
            return Ok(read(&[]));
        }
        let view = self.buffer.get_mapped_range(..self.bytes + receipt::BYTES);
        let outcome = view.map_err(|cause| context.failed(cause)).and_then(|view| {
            let (results, found) = view.split_at(self.bytes as usize);
            if needs_proof {
                context.check_receipt(&self.receipt, found)?;
            }
            Ok(read(results))
        });
        self.buffer.unmap();
        outcome
    }
}
