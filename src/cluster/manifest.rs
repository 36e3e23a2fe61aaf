//! How a worker learns a model: its settings, every tensor's shape, and a hash of each tensor that it needs. From
//! those it builds the graph itself, as if it had opened the files.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::payloads::CHUNK_BYTES;
use crate::Result;
use crate::format::{Array, Checkpoint, Dialect, Metadata, Tensor, Value};
use crate::graph::{Graph, Matrix};
use crate::model::Network;
use crate::quant::Quantization;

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

/// What a model keeps of its checkpoint, in case it is sent to workers.
pub(crate) struct Description {
    dialect: Dialect,
    metadata: Metadata,
    quantization: Option<Quantization>,
    pub(super) tensors: Vec<Tensor>,
    hashes: Vec<OnceLock<Result<Hash>>>,
}

impl Description {
    pub fn of(checkpoint: &Checkpoint, quantization: Option<Quantization>) -> Self {
        let shapes_graph = |(key, value): &(&String, &Value)| {
            !key.starts_with("tokenizer.") && !matches!(value, Value::Array(Array::Nested(_)))
        };
        let kept = checkpoint.metadata.0.iter().filter(shapes_graph);
        let metadata = Metadata(kept.map(|(key, value)| (key.clone(), value.clone())).collect());
        let hashes = vec![OnceLock::new(); checkpoint.tensors.len()];
        Self {
            dialect: checkpoint.dialect,
            metadata,
            quantization,
            tensors: checkpoint.tensors.clone(),
            hashes,
        }
    }

    /// For a worker that runs `stage`, a part of `network`. It needs every vector, because they are read while the
    /// graph is built, but only its own matrices.
    pub(super) fn manifest(&self, network: &Network, stage: &Graph) -> Result<Manifest> {
        let matrices: HashSet<_> = stage.multiplied().chain(stage.tables()).map(Matrix::name).collect();
        let list = |(tensor, known): (&Tensor, &OnceLock<Result<Hash>>)| {
            let Tensor { name, format, shape, .. } = tensor;
            // By layer too, as one matrix may be stacked from many tensors.
            let is_needed = network.tensors.get(name).is_some_and(|usage| {
                usage.is_vector
                    || matrices.contains(&**name)
                    || usage.layer.is_some_and(|layer| stage.layer_range().contains(&layer))
            });
            let hash = is_needed.then(|| known.get_or_init(|| hash(tensor)).clone()).transpose()?;
            Ok(Listed { name: name.clone(), gguf_type: format.gguf_type(), shape: shape.clone(), hash })
        };
        Ok(Manifest {
            dialect: self.dialect,
            metadata: self.metadata.clone(),
            quantization: self.quantization.map(|quantization| quantization.to_string()),
            tensors: self.tensors.par_iter().zip(&self.hashes).map(list).collect::<Result<_>>()?,
        })
    }
}

/// Runs of rows that fit one call.
pub(super) fn chunks(tensor: &Tensor) -> impl Iterator<Item = Range<usize>> {
    let (rows, step) =
        (tensor.rows(), (CHUNK_BYTES / tensor.format.row_bytes(tensor.columns()).max(1)).max(1));
    (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
}

pub(super) fn hash(tensor: &Tensor) -> Result<Hash> {
    let mut hasher = blake3::Hasher::new();
    for rows in chunks(tensor) {
        hasher.update(&tensor.read_rows(rows)?);
    }
    Ok(hasher.finalize().into())
}
