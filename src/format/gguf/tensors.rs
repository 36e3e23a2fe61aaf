//! Turns a header's claims into tensors that are known to lie in the file.

use super::header::{Header, TensorEntry};
use crate::error::{Error, Result, ensure, error};
use crate::format::extent::Extent;
use crate::format::{Metadata, Tensor, holes, zero_tail};
use crate::quant::Format;

const DEFAULT_ALIGNMENT: u32 = 32;

pub(super) fn alignment(metadata: &Metadata) -> Result<u64> {
    let alignment = metadata.get("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(
        alignment.is_power_of_two(),
        InvalidModel,
        "the file is corrupt: `general.alignment` is {alignment}, not a power of two. \
         Download or convert it again"
    );
    Ok(alignment.into())
}

pub(super) fn locate(header: &Header) -> Result<Vec<Tensor>> {
    let alignment = alignment(&header.metadata)?;
    let locate = |entry| locate_one(header, entry, alignment);
    let mut tensors = header.entries.iter().map(locate).collect::<Result<Vec<_>>>()?;
    tensors.sort_by_key(|tensor| tensor.offset);
    for (earlier, later) in tensors.iter().zip(tensors.iter().skip(1)) {
        ensure!(
            earlier.offset + earlier.size() <= later.offset,
            InvalidModel,
            "the file is corrupt: tensors `{}` and `{}` overlap. Download or convert it again",
            earlier.name,
            later.name
        );
    }
    let extents: Vec<_> = tensors.iter().map(Extent::of).collect();
    zero_tail::check(&*header.file, &extents)?;
    let watched = holes::watch(header.file.clone(), extents);
    Ok(tensors.into_iter().map(|tensor| Tensor { storage: watched.clone(), ..tensor }).collect())
}

fn locate_one(header: &Header, entry: &TensorEntry, alignment: u64) -> Result<Tensor> {
    let TensorEntry { name, dimensions, type_id, offset } = entry;
    let format = Format::of_gguf()
        .find(|format| format.gguf_type() == *type_id)
        .ok_or_else(|| unsupported_type(name, *type_id))?;
    ensure!(
        offset.is_multiple_of(alignment),
        InvalidModel,
        "the file is corrupt: tensor `{name}` has offset {offset}, which is not aligned to {alignment}. \
         Download or convert it again"
    );
    // Whatever saturates here is refused by `checked`.
    let shape = dimensions.iter().rev().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    let offset = header.size.next_multiple_of(alignment).saturating_add(*offset);
    Tensor { name: name.clone(), format, shape, storage: header.file.clone(), offset }.checked()
}

fn unsupported_type(tensor: &str, id: u32) -> Error {
    const OLLAMAS_MXFP4: u32 = 4;
    if id == OLLAMAS_MXFP4 && tensor.ends_with("_exps.weight") {
        return error!(
            Unsupported,
            "tensor `{tensor}` has the MXFP4 of Ollama's first gpt-oss files, which Sconce does not read. Pull the \
             model again with Ollama, or use a GGUF file made for llama.cpp"
        );
    }
    let supported = Format::of_gguf().map(Format::name).collect::<Vec<_>>().join(", ");
    match GGML_TYPES.iter().find(|(known, _)| *known == id) {
        Some((_, name)) => error!(
            Unsupported,
            "tensor `{tensor}` has type {name}, which Sconce does not run. \
             Use another quantization of the model, such as Q8_0; Sconce runs {supported}"
        ),
        None => error!(
            Unsupported,
            "tensor `{tensor}` has the unknown type {id}: the file is corrupt, or made for a newer or \
             modified runtime. Download it again, or use another quantization; Sconce runs {supported}"
        ),
    }
}

/// The types that ggml defines, or once did, and that [`Format`] lacks.
#[rustfmt::skip]
const GGML_TYPES: &[(u32, &str)] = &[
    (9, "Q8_1"), (15, "Q8_K"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"), (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"), (33, "Q4_0_8_8"),
];
