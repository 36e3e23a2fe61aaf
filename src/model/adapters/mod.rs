//! LoRA adapters: for a matrix `W`, two thin factors that make it `W + scale * B * A`.
//!
//! They are further products of the graph, so `W` stays as it is. All adapters of a matrix share those products, and
//! each row weighs them by its own sequence's scales.

mod factors;
mod graph;
#[cfg(not(target_family = "wasm"))]
mod merge;
mod peft;

use std::collections::BTreeMap;

use self::graph::Delta;
pub(super) use self::graph::Target;
#[cfg(not(target_family = "wasm"))]
pub(crate) use self::merge::merge_adapters;
use self::peft::Alphas;
use super::tensors::Layout;
use super::writer::Reordering;
use crate::error::{Error, Result, ensure, error};
use crate::format::{Checkpoint, Dialect, Metadata, Tensor, adapter_prefix};

/// Those that have joined a checkpoint.
#[derive(Default)]
pub(super) struct Adapters<'a> {
    list: Vec<Adapter<'a>>,
    /// How GGUF's matrices differ from a folder's. Only an adapter of the other kind needs it.
    pub reorderings: Vec<Reordering>,
    /// If it is there, what adapters add is listed in it, and left out of the graph.
    deltas: Option<Vec<Delta>>,
}

struct Adapter<'a> {
    label: &'a str,
    prefix: String,
    dialect: Dialect,
    usual_scale: f32,
    alphas: Alphas,
    /// By layer, and by the matrix's name there.
    pairs: BTreeMap<(Option<usize>, &'a str), Pair<'a>>,
}

#[derive(Default)]
struct Pair<'a> {
    /// The whole path of its module, which PEFT's patterns are matched against.
    module: &'a str,
    /// A and B.
    factors: [Option<&'a Tensor>; 2],
    is_used: bool,
}

impl<'a> Adapters<'a> {
    pub fn read(checkpoint: &'a Checkpoint, architecture: &str, layout: &Layout) -> Result<Self> {
        let mut list = vec![];
        while let Some(label) = checkpoint.metadata.get(&format!("{}label", adapter_prefix(list.len())))? {
            let adapter = Adapter::read(checkpoint, list.len(), label, architecture, layout);
            list.push(adapter.map_err(|error| error.about(label))?);
        }
        Ok(Self { list, ..Self::default() })
    }

    pub fn has_other_than(&self, dialect: Dialect) -> bool {
        self.list.iter().any(|adapter| adapter.dialect != dialect)
    }

    /// The starts of their tensors' names.
    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(|adapter| adapter.prefix.as_str())
    }

    /// A pair that nothing used is a part of a fine-tune that would be silently left out.
    pub fn ensure_all_used(&self) -> Result<()> {
        for adapter in &self.list {
            let mut unused =
                adapter.pairs.values().filter(|pair| !pair.is_used).flat_map(|pair| pair.factors).flatten();
            if let Some(tensor) = unused.next() {
                let problem = match Layout::DECODER.towers.iter().any(|tower| tensor.name.contains(tower)) {
                    true => {
                        "adapts the tower for images or sound, which Sconce does not do. Merge it with PEFT"
                    }
                    false => "fits no matrix of this model. Use the model that the adapter was trained on",
                };
                return Err(adapter.refusal(tensor, problem));
            }
        }
        Ok(())
    }
}

impl<'a> Adapter<'a> {
    fn read(
        checkpoint: &'a Checkpoint,
        index: usize,
        label: &'a str,
        architecture: &str,
        layout: &Layout,
    ) -> Result<Self> {
        let prefix = adapter_prefix(index);
        let own_prefix = format!("{prefix}own.");
        let own = checkpoint.metadata.under(&own_prefix).map(|(key, value)| (key.to_owned(), value.clone()));
        let own = Metadata(own.collect());
        let is_gguf = checkpoint.metadata.require(&format!("{prefix}is_gguf"))?;
        let alphas = if is_gguf { read_gguf_keys(&own, architecture)? } else { Alphas::from_peft(&own)? };

        let mut pairs = BTreeMap::<_, Pair<'_>>::new();
        for tensor in &checkpoint.tensors {
            let Some(name) = tensor.name.strip_prefix(&prefix) else { continue };
            if !is_gguf && peft::is_copy_of_base(name) {
                continue;
            }
            let (module, factor) = if is_gguf { split_gguf_name(name) } else { peft::split_name(name) }.ok_or_else(|| {
                error!(
                    Unsupported,
                    "tensor {name} is no factor of a LoRA adapter, and the model would answer wrongly without it. Merge \
                     the adapter with PEFT"
                )
            })?;
            let key = if is_gguf {
                in_layer(module, "blk")
            } else {
                in_layer(peft::without_root(module, layout), layout.layers)
            };
            let pair = pairs.entry(key).or_default();
            pair.module = module;
            pair.factors[factor] = Some(tensor);
        }
        ensure!(!pairs.is_empty(), InvalidModel, "the adapter has no tensors. Save or download it again");
        Ok(Self {
            label,
            dialect: if is_gguf { Dialect::Gguf } else { Dialect::HuggingFace },
            usual_scale: checkpoint.metadata.require::<f64>(&format!("{prefix}scale"))? as f32,
            prefix,
            alphas,
            pairs,
        })
    }

    fn refusal(&self, tensor: &Tensor, problem: impl std::fmt::Display) -> Error {
        error!(InvalidModel, "{}: tensor {} {problem}", self.label, &tensor.name[self.prefix.len()..])
    }
}

fn read_gguf_keys(own: &Metadata, architecture: &str) -> Result<Alphas> {
    ensure!(
        own.get("general.type")? == Some("adapter") && own.get("adapter.type")? == Some("lora"),
        InvalidModel,
        "this file is no LoRA adapter. Name one from convert_lora_to_gguf.py, or a folder that PEFT saved"
    );
    let made_for: &str = own.require("general.architecture")?;
    ensure!(
        made_for == architecture,
        InvalidModel,
        "the adapter's `general.architecture` is {made_for}, and the model's is {architecture}. Use the model that it \
         was trained on"
    );
    if let Some((key, _)) =
        own.under("adapter.").find(|(key, _)| !["type", "lora.alpha", "lora.task_name"].contains(key))
    {
        return Err(peft::not_computed(&format!("adapter.{key}")));
    }
    Ok(Alphas::same(own.get("adapter.lora.alpha")?.filter(|&alpha| alpha != 0.0)))
}

/// The matrix, and which of its factors this is.
fn split_gguf_name(name: &str) -> Option<(&str, usize)> {
    [".weight.lora_a", ".weight.lora_b"]
        .iter()
        .zip(0..)
        .find_map(|(ending, factor)| Some((name.strip_suffix(ending)?, factor)))
}

fn in_layer<'a>(module: &'a str, layers: &str) -> (Option<usize>, &'a str) {
    let split = || {
        let (layer, rest) = module.strip_prefix(layers)?.strip_prefix('.')?.split_once('.')?;
        Some((Some(layer.parse().ok()?), rest))
    };
    split().unwrap_or((None, module))
}
