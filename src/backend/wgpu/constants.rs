//! Small data that never changes, packed into a few buffers: wgpu tracks every buffer of a step on its own.

use std::cell::RefCell;

use wgpu::{Buffer, BufferBinding, BufferSize, BufferUsages};

use super::context::Context;

/// The alignment of bindings that every adapter accepts.
pub(super) const ALIGNMENT: usize = 256;
const FIRST_BLOCK_BYTES: u64 = 16 << 10;
const LARGEST_BLOCK_BYTES: u64 = 256 << 10;

/// The part of a buffer that is bound.
#[derive(Clone)]
pub(super) struct Region {
    buffer: Buffer,
    offset: u64,
    bytes: u64,
}

impl Region {
    pub fn first(self, bytes: usize) -> Self {
        Self { bytes: bytes as u64, ..self }
    }

    pub fn is_in(&self, buffer: &Buffer) -> bool {
        self.buffer == *buffer
    }

    pub fn binding(&self) -> BufferBinding<'_> {
        BufferBinding { buffer: &self.buffer, offset: self.offset, size: BufferSize::new(self.bytes) }
    }
}

impl From<&Buffer> for Region {
    fn from(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), offset: 0, bytes: buffer.size() }
    }
}

/// What is left of the latest block.
#[derive(Default)]
pub(super) struct Constants(RefCell<Option<Region>>);

impl Constants {
    pub fn add(&self, context: &Context, data: &[u8]) -> Region {
        let bytes = data.len().max(1).next_multiple_of(ALIGNMENT) as u64;
        let free = match self.0.take() {
            Some(free) if free.bytes >= bytes => free,
            full => {
                let grown = full.map_or(FIRST_BLOCK_BYTES, |full| 2 * full.buffer.size());
                let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
                (&context.buffer(grown.min(LARGEST_BLOCK_BYTES).max(bytes), usage)).into()
            }
        };
        context.stage(&free.buffer, free.offset, data);
        self.0.replace(Some(Region {
            offset: free.offset + bytes,
            bytes: free.bytes - bytes,
            ..free.clone()
        }));
        Region { bytes, ..free }
    }
}
