//! MXFP4 as safetensors files hold it: `NAME_blocks` and `NAME_scales`, both of plain bytes.

use std::ops::Range;
use std::sync::Arc;

use super::view::Rows;
use super::{Storage, Tensor};
use crate::error::{Result, error};
use crate::quant::Format;

/// A tensor of bytes, which lie within `storage`.
pub(super) struct Bytes {
    pub name: String,
    pub shape: Vec<usize>,
    pub storage: Arc<dyn Storage>,
    pub offset: u64,
}

pub(super) fn is_part(name: &str) -> bool {
    name.ends_with("_blocks") || name.ends_with("_scales")
}

/// One tensor, called `NAME`, for each pair.
pub(super) fn join(mut parts: Vec<Bytes>) -> Result<Vec<Tensor>> {
    parts.sort_by(|a, b| a.name.cmp(&b.name));
    let (mut parts, mut tensors) = (parts.into_iter(), vec![]);
    while let Some(blocks) = parts.next() {
        let stem = blocks.name.strip_suffix("_blocks").unwrap_or(&blocks.name).to_owned();
        let matches = |scales: &Bytes| {
            scales.name == format!("{stem}_scales")
                && !scales.shape.is_empty()
                && blocks.shape == [&scales.shape[..], &[16]].concat()
        };
        let scales = parts.next().filter(matches).ok_or_else(|| {
            error!(
                InvalidModel,
                "tensor {} lacks its matching MXFP4 blocks or scales. Download the model again", blocks.name
            )
        })?;
        let mut shape = scales.shape.clone();
        let groups = shape.pop().unwrap_or(1);
        shape.push(32 * groups);
        tensors.push(Joined { blocks, scales, groups: groups as u64 }.into_tensor(
            &stem,
            Format::MXFP4,
            shape,
        ));
    }
    Ok(tensors)
}

struct Joined {
    blocks: Bytes,
    scales: Bytes,
    /// In a row.
    groups: u64,
}

impl Joined {
    /// Where `rows` are among the blocks, and among the scales.
    fn ranges(&self, rows: Range<usize>) -> [Range<u64>; 2] {
        [(self.blocks.offset, 16 * self.groups), (self.scales.offset, self.groups)]
            .map(|(offset, size)| offset + rows.start as u64 * size..offset + rows.end as u64 * size)
    }
}

impl Rows for Joined {
    /// Neighbouring values share a byte here, and values 16 apart in ggml.
    fn append(&self, row: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let [blocks, scales] = self.ranges(row..row + 1);
        let (blocks, scales) = (self.blocks.storage.read(blocks)?, self.scales.storage.read(scales)?);
        for (block, &scale) in blocks.chunks_exact(16).zip(&*scales) {
            bytes.push(scale);
            for (early, late) in block[..8].iter().zip(&block[8..]) {
                bytes.extend([(early & 15) | (late << 4), (early >> 4) | (late & 0xf0)]);
            }
        }
        Ok(())
    }

    fn release(&self, rows: Range<usize>) {
        let [blocks, scales] = self.ranges(rows);
        self.blocks.storage.release(blocks);
        self.scales.storage.release(scales);
    }
}
