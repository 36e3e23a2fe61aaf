//! What a model keeps of its checkpoint, from which a worker can build the same network.
#![cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only workers read it"))]

use std::sync::{Arc, OnceLock};

use super::Network;
use crate::Result;
use crate::format::{Array, Checkpoint, Dialect, Metadata, Tensor, Value};
use crate::quant::Quantization;

/// Cloning it is cheap.
#[derive(Clone)]
pub(crate) struct Description {
    pub network: Arc<Network>,
    pub dialect: Dialect,
    pub metadata: Arc<Metadata>,
    pub quantization: Option<Quantization>,
    pub tensors: Arc<[Tensor]>,
    /// Of each tensor, once a worker has needed it.
    pub hashes: Arc<[OnceLock<Result<[u8; 32]>>]>,
}

impl Description {
    pub fn new(network: Network, checkpoint: &Checkpoint, quantization: Option<Quantization>) -> Self {
        let shapes_graph = |(key, value): &(&String, &Value)| {
            !key.starts_with("tokenizer.") && !matches!(value, Value::Array(Array::Nested(_)))
        };
        let kept = checkpoint.metadata.0.iter().filter(shapes_graph);
        Self {
            network: Arc::new(network),
            dialect: checkpoint.dialect,
            metadata: Arc::new(Metadata(kept.map(|(key, value)| (key.clone(), value.clone())).collect())),
            quantization,
            tensors: checkpoint.tensors[..].into(),
            hashes: checkpoint.tensors.iter().map(|_| OnceLock::new()).collect(),
        }
    }
}
