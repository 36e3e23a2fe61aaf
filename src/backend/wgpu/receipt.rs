//! Proof that submissions ran.
//!
//! Metal reports a command buffer that failed as done, and the read-back then holds an earlier step's results. wgpu
//! makes command buffers of their own for the host's writes, for the copies before a pass, for the pass, and for the
//! copies after it. So the first two each leave a new number on the device, every pass ends in a kernel that adds both
//! to a running total, and the last copies that total out. The host keeps the same total.

use std::cell::Cell;

use wgpu::{Buffer, CommandEncoder, ComputePass};

use super::context::Context;
use super::dispatch::{Call, Dispatch, Launch};

/// Of a stamp, and of the total.
pub(super) const BYTES: u64 = 4;
/// The fields of shaders/receipt.wgsl.
const COPIED: u64 = 0;
const WRITTEN: u64 = 4;
const TOTAL: u64 = 8;

pub(super) struct Receipt {
    buffer: Buffer,
    dispatch: Dispatch,
    copied: Cell<u32>,
    written: Cell<u32>,
    total: Cell<u32>,
}

impl Receipt {
    pub fn new(context: &Context) -> Self {
        let buffer = context.storage(TOTAL + BYTES);
        let call = Call::new("receipt").writes("receipt", &buffer);
        let dispatch = call.build(context, |_| Launch::once([1, 1, 1]));
        Self { buffer, dispatch, copied: Cell::new(0), written: Cell::new(0), total: Cell::new(0) }
    }

    /// Records the last copy before a pass, and gives the stamp that `source` must hold at `offset`.
    pub fn stamp_copies(&self, encoder: &mut CommandEncoder, source: &Buffer, offset: u64) -> u32 {
        encoder.copy_buffer_to_buffer(source, offset, &self.buffer, COPIED, BYTES);
        self.copied.update(|stamp| stamp.wrapping_add(1));
        self.copied.get()
    }

    /// Ends a pass.
    pub fn sign(&self, context: &Context, pass: &mut ComputePass<'_>) {
        if context.has_unsigned_writes.get() {
            self.written.update(|stamp| stamp.wrapping_add(1));
            context.stage(&self.buffer, WRITTEN, &self.written.get().to_le_bytes());
            context.has_unsigned_writes.set(false);
        }
        self.dispatch.record(context, pass, [1, 1, 1], 0);
        self.total.update(|total| {
            total.wrapping_add(1).wrapping_add(self.copied.get()).wrapping_add(self.written.get())
        });
    }

    /// Records the last copy after a pass, and gives the bytes that it leaves if everything so far has run.
    pub fn copy_to(
        &self,
        encoder: &mut CommandEncoder,
        target: &Buffer,
        offset: u64,
    ) -> [u8; BYTES as usize] {
        encoder.copy_buffer_to_buffer(&self.buffer, TOTAL, target, offset, BYTES);
        self.total.get().to_le_bytes()
    }
}
