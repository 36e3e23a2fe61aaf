//! A checkpoint's tensors under either dialect's names. Each is checked as it is used, and none may be left over.

use std::collections::{BTreeMap, HashMap};

use super::settings::Names;
use crate::error::{Result, ensure, error};
use crate::format::{Checkpoint, Dialect, Tensor};
use crate::graph::{Matrix, Vector};

/// Where transformers has kept a text model, alone or beside towers for images and sound.
const ROOTS: [&str; 3] = ["model.", "model.language_model.", "language_model.model."];
const TOWERS: [&str; 7] = [
    "vision_tower.",
    "visual.",
    "multi_modal_projector.",
    "embed_vision.",
    "vision_embedder.",
    "audio_tower.",
    "embed_audio.",
];

/// What a forward pass did with a tensor.
#[derive(Debug, Clone, Copy, Default)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "it decides what a worker is sent"))]
pub(crate) struct Usage {
    pub layer: Option<usize>,
    /// Whether it was read while the graph was built.
    pub is_vector: bool,
}

pub(super) struct Tensors<'a> {
    checkpoint: &'a Checkpoint,
    root: &'static str,
    /// Before the names that are asked for.
    prefix: String,
    pub used: HashMap<&'a str, Usage>,
    layer: Option<usize>,
    /// Those that were found, by what GGUF calls them: the layer, and the rest of the name.
    pub found: BTreeMap<(Option<usize>, String), &'a Tensor>,
}

impl<'a> Tensors<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        let has_embedding = |root: &&str| checkpoint.tensor(&format!("{root}embed_tokens.weight")).is_some();
        let root = match checkpoint.dialect {
            Dialect::Gguf => "",
            Dialect::HuggingFace => ROOTS.into_iter().find(has_embedding).unwrap_or(ROOTS[0]),
        };
        Self {
            checkpoint,
            root,
            prefix: root.into(),
            used: HashMap::new(),
            layer: None,
            found: BTreeMap::new(),
        }
    }

    fn is_gguf(&self) -> bool {
        self.checkpoint.dialect == Dialect::Gguf
    }

    /// From here on, names are those of this layer's tensors, or with `None` of the model's own.
    pub fn enter(&mut self, layer: Option<usize>) {
        self.layer = layer;
        let layers = if self.is_gguf() { "blk" } else { "layers" };
        self.prefix = layer.map_or(self.root.into(), |layer| format!("{}{layers}.{layer}.", self.root));
    }

    /// From here on, names are those beside the model, where transformers keeps the output head.
    pub fn enter_head(&mut self) {
        self.layer = None;
        self.prefix = if self.root == ROOTS[2] { "language_model.".into() } else { String::new() };
    }

    pub fn name(&self, names: Names<'_>, suffix: &str) -> String {
        format!("{}{}{suffix}", self.prefix, names[usize::from(!self.is_gguf())])
    }

    /// Also counts it as used.
    pub fn find(&mut self, names: Names<'_>, suffix: &str) -> Option<&'a Tensor> {
        let tensor = self.checkpoint.tensor(&self.name(names, suffix))?;
        self.used.entry(&tensor.name).or_insert(Usage { layer: self.layer, is_vector: false });
        if !names[0].is_empty() {
            self.found.insert((self.layer, format!("{}{suffix}", names[0])), tensor);
        }
        Some(tensor)
    }

    pub fn get(&mut self, names: Names<'_>, suffix: &str, shape: &[usize]) -> Result<&'a Tensor> {
        let tensor = self.find(names, suffix).ok_or_else(|| {
            error!(
                InvalidModel,
                "tensor {} is missing. Download or convert the model again",
                self.name(names, suffix)
            )
        })?;
        let significant =
            |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        ensure!(
            significant(&tensor.shape) == significant(shape) && Some(&tensor.columns()) == shape.last(),
            InvalidModel,
            "tensor {} has shape {:?}, but the model's settings call for {shape:?}. Download or convert the model again",
            tensor.name,
            tensor.shape
        );
        Ok(tensor)
    }

    pub fn vector(&mut self, names: Names<'_>, suffix: &str, shape: &[usize]) -> Result<Vector> {
        let tensor = self.get(names, suffix, shape)?;
        self.used.insert(&tensor.name, Usage { layer: self.layer, is_vector: true });
        Matrix::decode_vector(tensor)
    }

    pub fn optional_vector(
        &mut self,
        names: Names<'_>,
        suffix: &str,
        shape: &[usize],
    ) -> Result<Option<Vector>> {
        self.find(names, suffix).map(|_| self.vector(names, suffix, shape)).transpose()
    }

    /// Counts every tensor of the current layer as used.
    pub fn skip_layer(&mut self) {
        let names = self.checkpoint.tensors.iter().map(|tensor| tensor.name.as_str());
        self.used
            .extend(names.filter(|name| name.starts_with(&self.prefix)).map(|name| (name, Usage::default())));
    }

    /// A tensor that nothing used is a part of the model that would be silently left out.
    pub fn ensure_all_used(&self, architecture: &str) -> Result<()> {
        let names = self.checkpoint.tensors.iter().map(|tensor| tensor.name.as_str());
        // Old checkpoints store the rotary frequencies, which follow from the settings. `mtp` only drafts tokens.
        let is_needless = |name: &str| name.ends_with("rotary_emb.inv_freq") || name.starts_with("mtp.");
        let is_tower =
            |name: &&str| TOWERS.iter().any(|tower| name.trim_start_matches("model.").starts_with(tower));
        let (towers, unused): (Vec<_>, Vec<_>) =
            names.filter(|name| !self.used.contains_key(name) && !is_needless(name)).partition(is_tower);
        ensure!(
            unused.is_empty(),
            Unsupported,
            "the model has {} tensor(s) that the {architecture} architecture does not use, such as {}, and would \
             answer wrongly without them. Use a standard model of this family, or check that its settings are its own",
            unused.len(),
            unused[0]
        );
        if !towers.is_empty() {
            tracing::warn!(
                "Sconce runs text only: the {} tensors of the vision or audio tower are skipped",
                towers.len()
            );
        }
        Ok(())
    }
}
