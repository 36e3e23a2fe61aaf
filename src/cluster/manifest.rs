//! How a worker learns a model: its settings, every tensor's shape, and a hash of each tensor that it needs. From
//! those it builds the graph itself, as if it had opened the files.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::payloads::CHUNK_BYTES;
use crate::Result;
use crate::format::{Dialect, Metadata, Tensor};
use crate::graph::{Graph, Matrix};
use crate::model::Description;

pub(super) type Hash = [u8; 32];

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub dialect: Dialect,
    pub metadata: Metadata,
    pub quantization: Option<String>,
    pub tensors: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Listed {
    pub name: String,
    pub gguf_type: u32,
    pub shape: Vec<usize>,
    /// Only if the worker needs the tensor.
    pub hash: Option<Hash>,
}

impl Description {
    /// For a worker that runs `stage`, a part of the network. It needs every vector, because they are read while the
    /// graph is built, but only its own matrices.
    pub(super) fn manifest(&self, stage: &Graph) -> Result<Manifest> {
        let matrices: HashSet<_> = stage.multiplied().chain(stage.tables()).map(Matrix::name).collect();
        let list = |(tensor, known): (&Tensor, &OnceLock<Result<Hash>>)| {
            let Tensor { name, format, shape, .. } = tensor;
            // By layer too, as one matrix may be stacked from many tensors.
            let is_needed = self.network.tensors.get(name).is_some_and(|usage| {
                usage.is_vector
                    || matrices.contains(&**name)
                    || usage.layer.is_some_and(|layer| stage.layer_range().contains(&layer))
            });
            let hash = is_needed.then(|| known.get_or_init(|| hash(tensor)).clone()).transpose()?;
            Ok(Listed { name: name.clone(), gguf_type: format.gguf_type(), shape: shape.clone(), hash })
        };
        Ok(Manifest {
            dialect: self.dialect,
            metadata: Metadata::clone(&self.metadata),
            quantization: self.quantization.map(|quantization| quantization.to_string()),
            tensors: self.tensors.par_iter().zip(&*self.hashes).map(list).collect::<Result<_>>()?,
        })
    }
}

/// Runs of rows that fit one call.
pub(super) fn chunks(tensor: &Tensor) -> impl Iterator<Item = Range<usize>> {
    let rows = tensor.rows();
    let step = (CHUNK_BYTES / tensor.format.row_bytes(tensor.columns()).max(1)).max(1);
    (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
}

pub(super) fn hash(tensor: &Tensor) -> Result<Hash> {
    let mut hasher = blake3::Hasher::new();
    for rows in chunks(tensor) {
        hasher.update(&tensor.read_rows(rows)?);
    }
    Ok(hasher.finalize().into())
}
