//! Architectures: a family's config reads its settings and describes its forward pass. None knows a back end.
#![cfg_attr(
    target_family = "wasm",
    allow(dead_code, reason = "configs also write GGUF, which a browser does not")
)]

mod adapters;
mod attention;
mod common;
#[cfg(not(target_family = "wasm"))]
mod comparison;
mod delta_net;
mod description;
mod experts;
mod families;
mod family;
mod indexer;
mod latent_attention;
mod mamba;
mod name;
mod net;
mod ngram_embedding;
mod ollama;
mod outputs;
mod pattern;
mod retrieval;
mod rope;
mod router;
mod scales;
mod sentence_transformers;
mod settings;
mod task;
mod tensors;
#[cfg(not(target_family = "wasm"))]
mod to_gguf;
mod towers;
pub(crate) mod unread;
mod writer;

use self::adapters::Adapters;
pub(crate) use self::description::Description;
use self::families::FAMILIES;
use self::family::{Config, Family};
use self::net::Net;
pub(crate) use self::ollama::{BUILTIN_TEMPLATE, from_ollama};
pub use self::retrieval::Pooling;
pub(crate) use self::retrieval::{Reranker, Retrieval, Score};
use self::settings::Settings;
use self::task::Task;
use self::tensors::Tensors;
pub(crate) use self::towers::{Layout as ImageLayout, Piece, Tower};
use self::writer::Writer;
#[cfg(not(target_family = "wasm"))]
pub(crate) use self::{
    adapters::merge_adapters,
    to_gguf::{Converted, to_gguf},
    towers::tower_to_gguf,
    writer::VocabularyLayout,
};
use crate::error::{Result, ensure, error};
use crate::format::{Checkpoint, Dialect};
use crate::graph::Graph;
use crate::quant::{Quantization, Traits};

/// A model as a graph from token ids to each [`Output`](crate::graph::Output) that it has.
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
    pub traits: Traits,
    /// By their names in the checkpoint.
    #[cfg(feature = "cluster")]
    pub tensors: std::collections::HashMap<String, tensors::Usage>,
}

pub(crate) fn build(checkpoint: &Checkpoint, quantization: Option<Quantization>) -> Result<Network> {
    let blueprint = Blueprint::read(checkpoint)?;
    let net = blueprint.forward(checkpoint, quantization)?;
    Ok(Network {
        architecture: net.common.architecture,
        layers: net.common.layers,
        vocabulary: net.embedding().rows,
        retrieval: blueprint.task.retrieval.clone(),
        context: net.common.context,
        unread: blueprint.unread.clone(),
        traits: net.traits,
        #[cfg(feature = "cluster")]
        tensors: net.tensors.used.into_iter().map(|(name, usage)| (name.into(), usage)).collect(),
        graph: net.graph,
    })
}

/// All that a checkpoint's settings say.
struct Blueprint {
    family: &'static Family,
    config: Box<dyn Config>,
    task: Task,
    unread: Vec<String>,
}

impl Blueprint {
    fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let family = family_of(checkpoint)?;
        let settings = Settings::new(checkpoint, family);
        let config = (family.read)(&settings)?;
        let task = Task::read(&settings, config.common())?;
        Ok(Self { family, config, task, unread: unread::keys(&settings) })
    }

    fn forward<'a>(
        &'a self,
        checkpoint: &'a Checkpoint,
        quantization: Option<Quantization>,
    ) -> Result<Net<'a>> {
        self.forward_with(checkpoint, quantization, self.adapters(checkpoint)?)
    }

    fn adapters<'a>(&self, checkpoint: &'a Checkpoint) -> Result<Adapters<'a>> {
        let architecture = self.config.common().architecture;
        let mut adapters = Adapters::read(checkpoint, architecture, &self.family.layout)?;
        if adapters.has_other_than(checkpoint.dialect) {
            // How the two kinds differ shows in what a conversion would do.
            let mut net = self.net(checkpoint, None);
            self.config.forward(&mut net)?;
            let mut gguf = Writer::new(architecture, net.tensors.named);
            self.config.write(&mut gguf);
            adapters.reorderings = gguf.reorderings;
        }
        Ok(adapters)
    }

    fn net<'a>(&'a self, checkpoint: &'a Checkpoint, quantization: Option<Quantization>) -> Net<'a> {
        let tensors = Tensors::new(checkpoint, &self.family.layout);
        Net::new(tensors, self.config.common(), &self.task, self.config.traits(), quantization)
    }

    fn forward_with<'a>(
        &'a self,
        checkpoint: &'a Checkpoint,
        quantization: Option<Quantization>,
        adapters: Adapters<'a>,
    ) -> Result<Net<'a>> {
        let mut net = self.net(checkpoint, quantization);
        net.adapters = adapters;
        self.config.forward(&mut net)?;
        net.adapters.ensure_all_used()?;
        net.adapters.prefixes().for_each(|prefix| net.tensors.use_all(prefix, true));
        net.tensors.ensure_all_used(net.common.architecture)?;
        Ok(net)
    }
}

pub(crate) fn ensure_known_family(checkpoint: &Checkpoint) -> Result<()> {
    family_of(from_ollama(checkpoint)?.as_ref().unwrap_or(checkpoint)).map(drop)
}

fn family_of(checkpoint: &Checkpoint) -> Result<&'static Family> {
    let metadata = &checkpoint.metadata;
    let gguf = checkpoint.dialect == Dialect::Gguf;
    let name: &str = match metadata.get("text_config.model_type")? {
        Some(name) => name,
        None => metadata.require(if gguf { "general.architecture" } else { "model_type" })?,
    };
    ensure!(
        metadata.get("general.type")? != Some("adapter"),
        Unsupported[Adapter],
        "this file is a LoRA adapter, not a model. Give it as an adapter of its base model"
    );
    ensure!(
        name != towers::ARCHITECTURE,
        Unsupported[Projector],
        "this file is a projector for images, not a model. Give it beside the model that it belongs to"
    );
    let names = |family: &'static Family| {
        if gguf { std::slice::from_ref(&family.architecture) } else { family.model_types }
    };
    FAMILIES.iter().find(|family| names(family).contains(&name)).ok_or_else(|| {
        let mut known: Vec<_> = FAMILIES.iter().flat_map(names).copied().collect();
        known.dedup();
        error!(
            Unsupported,
            "the architecture `{name}` is not supported. Use a model of one of these: {}",
            known.join(", ")
        )
    })
}
