//! One safetensors file: a length, a JSON header of that length, and the weights.

use std::collections::BTreeMap;
use std::sync::Arc;

use safetensors::Dtype;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::extent::Extent;
use super::microscaled::{self, Bytes};
use super::{Array, Metadata, Storage, Tensor, holes, impostor, zero_tail};
use crate::error::{Result, ensure, error, human_bytes};
use crate::quant::Format;

const LENGTH_BYTES: u64 = 8;
/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

/// The `safetensors` crate's own has offsets of `usize`, which end at 4 GiB in a browser.
#[derive(Deserialize)]
struct Entry {
    dtype: Dtype,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

/// In the file's order. Shapes and offsets agree, and leave no gap or overlap.
fn parse(header: &[u8]) -> Result<Vec<(String, Entry)>, Box<dyn std::error::Error>> {
    let mut objects: BTreeMap<String, &RawValue> = serde_json::from_slice(header)?;
    objects.remove("__metadata__");
    let entry = |(name, object): (String, &RawValue)| Ok((name, serde_json::from_str(object.get())?));
    let mut entries: Vec<(String, Entry)> =
        objects.into_iter().map(entry).collect::<serde_json::Result<_>>()?;
    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let mut end = 0;
    for (name, Entry { dtype, shape, data_offsets: (start, stop) }) in &entries {
        let bits = shape.iter().try_fold(dtype.bitsize() as u64, |bits, &size| bits.checked_mul(size as u64));
        if *start != end || bits.and_then(|bits| start.checked_add(bits / 8)) != Some(*stop) {
            return Err(
                format!("the offsets of tensor `{name}` do not fit its shape or its neighbour").into()
            );
        }
        end = *stop;
    }
    Ok(entries)
}

/// The file's tensors, in its order. The halves of MXFP4 tensors go to `bytes`, as they can lie in two files.
pub(super) fn read(file: &Arc<dyn Storage>, bytes: &mut Vec<Bytes>) -> Result<Vec<Tensor>> {
    let data_start = LENGTH_BYTES + header_length(&**file)?;
    let entries = parse(&file.read(LENGTH_BYTES..data_start)?)
        .map_err(|cause| error!(InvalidModel, "the file's header is corrupt ({cause}). Download it again"))?;

    let mut tensors = vec![];
    let mut halves = vec![];
    let mut extents = vec![];
    let mut end = data_start;
    for (name, Entry { dtype, shape, data_offsets: (start, stop) }) in entries {
        let storage = file.clone();
        let offset = data_start.saturating_add(start);
        end = data_start.saturating_add(stop);
        if dtype == Dtype::U8 && microscaled::is_part(&name) {
            let half = Bytes { name, shape, storage, offset };
            extents.push(Extent { name: half.name.clone(), bytes: offset..end, row_bytes: half.row_bytes() });
            halves.push(half);
        } else if dtype == Dtype::I64 && is_hash_constant(&name) {
            halves.push(Bytes { name, shape, storage, offset });
        } else if !is_counter(&name) {
            let tensor =
                Tensor { format: format_of(&name, dtype)?, name, shape, storage, offset }.checked()?;
            extents.push(Extent::of(&tensor));
            tensors.push(tensor);
        }
    }
    ensure!(
        end <= file.size(),
        InvalidModel,
        "the file is truncated: its last tensor is incomplete. Download it again"
    );

    // A resumed download that repeated some bytes shifts every later weight.
    let excess = file.size() - end;
    ensure!(
        excess == 0,
        InvalidModel,
        "the file is corrupt: it is {} longer than its header says. Download it again",
        human_bytes(excess)
    );
    zero_tail::check(&**file, &extents)?;
    let watched = holes::watch(file.clone(), extents);
    bytes.extend(halves.into_iter().map(|half| Bytes { storage: watched.clone(), ..half }));
    Ok(tensors.into_iter().map(|tensor| Tensor { storage: watched.clone(), ..tensor }).collect())
}

/// Qwen3.8-Flash-Next stores the settings of its hashes as short lists of integers.
fn is_hash_constant(name: &str) -> bool {
    ["layer_multipliers", "ngram_heads_offsets", "ngram_heads_vocab_sizes"]
        .iter()
        .any(|end| name.ends_with(end))
}

/// Moves those lists from what [`read`] left in `bytes` to the metadata, under their names.
pub(super) fn take_hash_constants(bytes: &mut Vec<Bytes>, metadata: &mut Metadata) -> Result<()> {
    for Bytes { name, shape, storage, offset } in bytes.extract_if(.., |own| is_hash_constant(&own.name)) {
        let stored = storage.read(offset..offset + 8 * shape.iter().product::<usize>() as u64)?;
        metadata
            .set(name, Array::Int(stored.as_chunks().0.iter().map(|&own| i64::from_le_bytes(own)).collect()));
    }
    Ok(())
}

/// Older checkpoints store the list 0, 1, 2 and so on, as integers.
pub(super) fn is_counter(name: &str) -> bool {
    name.ends_with("embeddings.position_ids")
}

fn header_length(file: &dyn Storage) -> Result<u64> {
    let head = impostor::head(file)?;
    // A length can look like any magic number, so only what is not safetensors is compared with them.
    if !impostor::is_safetensors(&head)
        && let Some(error) = impostor::failed_download(&head).or_else(|| impostor::other_format(&head))
    {
        return Err(error);
    }
    let length = head.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    length.filter(|&length| length <= LARGEST_HEADER.min(file.size() - LENGTH_BYTES)).ok_or_else(|| {
        error!(
            InvalidModel,
            "the file is truncated or corrupt: its header is too large for its {}. Download it again",
            human_bytes(file.size())
        )
    })
}

fn format_of(tensor: &str, dtype: Dtype) -> Result<Format> {
    match dtype {
        Dtype::F32 => Ok(Format::F32),
        Dtype::F16 => Ok(Format::F16),
        Dtype::BF16 => Ok(Format::BF16),
        Dtype::F8_E4M3 => Ok(Format::F8_E4M3),
        other => Err(error!(
            Unsupported,
            "tensor `{tensor}` has type {other:?}, and Sconce reads F32, F16, BF16, F8_E4M3 and MXFP4 from \
             safetensors. Use the model's unquantized or GGUF release"
        )),
    }
}
