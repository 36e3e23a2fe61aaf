//! Architectures: each file reads a family's settings and describes its forward pass. None knows a back end.

mod llama;
mod net;
mod rotation;
mod settings;

use self::net::Net;
use crate::error::{Result, error};
use crate::format::{Checkpoint, Dialect};
use crate::graph::Graph;
use crate::quant::Quantization;

/// The most tokens that the device ranks for the sampler.
const CANDIDATES: usize = 128;

type Forward = fn(&mut Net<'_>) -> Result<()>;

/// GGUF's `general.architecture`, config.json's `model_type`s, and the forward pass.
const FAMILIES: &[(&str, &[&str], Forward)] = &[("llama", &["llama", "mistral"], llama::forward)];

/// A model as a graph from token ids to two outputs: its best candidates, then all its logits.
pub(crate) struct Network {
    pub graph: Graph,
    pub architecture: &'static str,
    pub layers: usize,
    pub vocabulary: usize,
    /// The length that it was trained for.
    pub context: usize,
}

pub(crate) fn build(checkpoint: &Checkpoint, quantization: Option<Quantization>) -> Result<Network> {
    let gguf = checkpoint.dialect == Dialect::Gguf;
    let name: &str = checkpoint.metadata.require(if gguf { "general.architecture" } else { "model_type" })?;
    let names = |family: &'static (&str, &[&str], Forward)| {
        if gguf { std::slice::from_ref(&family.0) } else { family.1 }
    };
    let &(architecture, _, forward) =
        FAMILIES.iter().find(|family| names(family).contains(&name)).ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().flat_map(names).copied().collect();
            error!(
                Unsupported,
                "the architecture `{name}` is not supported. Use a model of one of these: {}",
                known.join(", ")
            )
        })?;
    let mut net = Net::new(checkpoint, architecture, quantization)?;
    forward(&mut net)?;
    net.ensure_all_used()?;
    let (layers, vocabulary) = (net.layers, net.graph.width(net.graph.outputs[1]));
    let context = net.settings.size(["context_length", "max_position_embeddings"])?;
    Ok(Network { graph: net.graph, architecture, layers, vocabulary, context })
}
