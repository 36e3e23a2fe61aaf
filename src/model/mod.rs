//! Architectures: each family's file reads its settings and describes its forward pass. None knows a back end.

mod attention;
mod experts;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod llama;
mod net;
mod qwen;
mod qwen35;
mod retrieval;
mod rotation;
mod settings;
mod tensors;
#[cfg(not(target_family = "wasm"))]
mod to_gguf;
pub(crate) mod unread;

use std::cell::RefCell;

use self::net::Net;
pub use self::retrieval::Pooling;
pub(crate) use self::retrieval::{Retrieval, Score};
use self::settings::{CONTEXT, Settings};
#[cfg(not(target_family = "wasm"))]
pub(crate) use self::to_gguf::to_gguf;
use crate::error::{Error, Result, ensure, error};
use crate::format::{Checkpoint, Dialect};
use crate::graph::{Graph, Output};
use crate::quant::{Quantization, Traits};

/// The most tokens that the device ranks for the sampler.
const CANDIDATES: usize = 128;

struct Family {
    /// GGUF's `general.architecture`.
    architecture: &'static str,
    /// config.json's `model_type`, of the text model where there are several.
    model_types: &'static [&'static str],
    /// What transformers assumes where config.json is silent.
    defaults: &'static [(&'static str, f64)],
    forward: fn(&mut Net<'_>) -> Result<()>,
}

const FAMILIES: &[Family] = &[
    llama::LLAMA,
    llama::MINISTRAL,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen35::DENSE,
    qwen35::MOE,
    gemma3::FAMILY,
    gemma4::FAMILY,
    gpt_oss::FAMILY,
];

/// A model as a graph from token ids to each [`Output`].
pub(crate) struct Network {
    pub graph: Graph,
    pub architecture: &'static str,
    pub layers: usize,
    /// How many token ids it takes.
    pub vocabulary: usize,
    pub retrieval: Retrieval,
    /// The length that it was trained for.
    pub context: usize,
    /// The keys of the settings that it does not follow. See [`unread::refuse`].
    pub unread: Vec<String>,
    #[cfg_attr(target_family = "wasm", expect(dead_code, reason = "only files are converted"))]
    pub traits: Traits,
    /// By their names in the checkpoint.
    #[cfg(feature = "cluster")]
    pub tensors: std::collections::HashMap<String, tensors::Usage>,
}

pub(crate) fn build(checkpoint: &Checkpoint, quantization: Option<Quantization>) -> Result<Network> {
    with_net(checkpoint, quantization, |net| {
        let graph = net.graph;
        Ok(Network {
            architecture: net.settings.architecture,
            layers: net.layers,
            retrieval: Retrieval {
                pooling: Pooling::declared(&checkpoint.metadata, net.settings.architecture)?,
                ..Retrieval::default()
            },
            vocabulary: graph.output_width(Output::Logits),
            context: net.settings.size(CONTEXT)?,
            unread: unread::keys(net.settings, &checkpoint.metadata),
            traits: net.traits,
            #[cfg(feature = "cluster")]
            tensors: net.tensors.used.into_iter().map(|(name, usage)| (name.into(), usage)).collect(),
            graph,
        })
    })
}

/// Lends the finished forward pass to `take`.
fn with_net<T>(
    checkpoint: &Checkpoint,
    quantization: Option<Quantization>,
    take: impl FnOnce(Net<'_>) -> Result<T>,
) -> Result<T> {
    let family = family_of(checkpoint)?;
    let metadata = settings::of_text_model(checkpoint, family.defaults);
    let (dialect, read) = (checkpoint.dialect, &RefCell::default());
    let settings = Settings { metadata: &metadata, dialect, architecture: family.architecture, read };
    let mut net = Net::new(checkpoint, settings, quantization)?;
    (family.forward)(&mut net)?;
    net.tensors.ensure_all_used(family.architecture)?;
    take(net)
}

pub(crate) fn ensure_known_family(checkpoint: &Checkpoint) -> Result<()> {
    family_of(checkpoint).map(drop)
}

fn family_of(checkpoint: &Checkpoint) -> Result<&'static Family> {
    let (metadata, gguf) = (&checkpoint.metadata, checkpoint.dialect == Dialect::Gguf);
    let name: &str = match metadata.get("text_config.model_type")? {
        Some(name) => name,
        None => metadata.require(if gguf { "general.architecture" } else { "model_type" })?,
    };
    ensure!(
        metadata.get("general.type")? != Some("adapter"),
        Unsupported,
        "this file is a LoRA adapter, not a model. Merge it into its base model, as `llama-export-lora` does"
    );
    // llama.cpp keeps a vision tower in a file of its own.
    let has_tower = checkpoint.tensors.iter().any(|tensor| tensor.name.starts_with("v."));
    ensure!(!gguf || name != "gptoss" && !has_tower, Unsupported, "{}", ollama_layout());
    let names = |family: &'static Family| {
        if gguf { std::slice::from_ref(&family.architecture) } else { family.model_types }
    };
    FAMILIES.iter().find(|family| names(family).contains(&name)).ok_or_else(|| {
        let known: Vec<_> = FAMILIES.iter().flat_map(names).copied().collect();
        error!(
            Unsupported,
            "the architecture `{name}` is not supported. Use a model of one of these: {}",
            known.join(", ")
        )
    })
}

fn ollama_layout() -> Error {
    error!(
        Unsupported,
        "this file has Ollama's layout, whose keys and tensors differ from llama.cpp's. Use a GGUF file made for llama.cpp"
    )
}
