//! MXFP4 as safetensors files hold it: `NAME_blocks` and `NAME_scales`, both of plain bytes.

use std::borrow::Cow;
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

impl Bytes {
    /// Of one row of the matrix that this is a half of.
    pub fn row_bytes(&self) -> u64 {
        let dimensions = if self.name.ends_with("_blocks") { 2 } else { 1 };
        self.shape.iter().rev().take(dimensions).fold(1, |bytes, &size| bytes.saturating_mul(size as u64))
    }

    fn read_rows(&self, rows: &Range<usize>) -> Result<Cow<'_, [u8]>> {
        let offset = |row: usize| self.offset + row as u64 * self.row_bytes();
        self.storage.read(offset(rows.start)..offset(rows.end))
    }
}

pub(super) fn is_part(name: &str) -> bool {
    name.ends_with("_blocks") || name.ends_with("_scales")
}

/// One tensor, called `NAME`, for each pair.
pub(super) fn join(mut parts: Vec<Bytes>) -> Result<Vec<Tensor>> {
    parts.sort_by(|a, b| a.name.cmp(&b.name));
    let mut parts = parts.into_iter();
    let mut tensors = vec![];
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
        tensors.push(Joined { blocks, scales }.into_tensor(&stem, Format::MXFP4, shape));
    }
    Ok(tensors)
}

struct Joined {
    blocks: Bytes,
    scales: Bytes,
}

impl Rows for Joined {
    /// Neighbouring values share a byte here, and values 16 apart in ggml.
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let blocks = self.blocks.read_rows(&rows)?;
        let scales = self.scales.read_rows(&rows)?;
        for (block, &scale) in blocks.chunks_exact(16).zip(&*scales) {
            bytes.push(scale);
            for (early, late) in block[..8].iter().zip(&block[8..]) {
                bytes.extend([(early & 15) | (late << 4), (early >> 4) | (late & 0xf0)]);
            }
        }
        Ok(())
    }
}
