//! A checkpoint's tensors under either dialect's names. Each is checked as it is used, and none may be left over.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::name::Name;
use super::scales;
use crate::error::{Result, ensure, error};
use crate::format::{Checkpoint, Dialect, Tensor};
use crate::graph::{Matrix, Vector};

/// Where a family's tensors are.
pub(super) struct Layout {
    /// The modules that a folder may hold the model in. One that was saved without a head has none.
    pub roots: &'static [&'static str],
    /// The module of a folder's layers.
    pub layers: &'static str,
    /// And of GGUF's.
    pub gguf_layers: &'static str,
    pub embedding: Name<'static>,
    /// Of a decoder that has one.
    pub final_norm: Option<Name<'static>>,
    /// The starts of names, in the root or beside it, of tensors that no answer depends on unless they are asked for.
    pub needless: &'static [&'static str],
    /// The starts of names, with or without `model.`, of what is for images and sound.
    pub towers: &'static [&'static str],
}

impl Layout {
    pub const DECODER: Self = Self {
        // Alone, or beside towers for images and sound.
        roots: &["model.", "model.language_model.", "language_model.model.", "model.text_model."],
        layers: "layers",
        gguf_layers: "blk",
        embedding: Name::new("token_embd", "embed_tokens"),
        final_norm: Some(Name::new("output_norm", "norm")),
        // It only drafts tokens.
        needless: &["mtp."],
        towers: &[
            "vision_tower.",
            "vision_model.",
            "visual.",
            "connector.",
            "multi_modal_projector.",
            "embed_vision.",
            "vision_embedder.",
            "audio_tower.",
            "embed_audio.",
        ],
    };
}

/// By what GGUF calls them: the layer, and the rest of the name.
pub(super) type Named = BTreeMap<(Option<usize>, String), Tensor>;

/// What a forward pass did with a tensor.
#[derive(Debug, Clone, Copy, Default)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code, reason = "it decides what a worker is sent"))]
pub(crate) struct Usage {
    pub layer: Option<usize>,
    /// Whether it may be read while the graph is built.
    pub is_vector: bool,
}

pub(super) struct Tensors<'a> {
    pub checkpoint: &'a Checkpoint,
    pub layout: &'static Layout,
    root: &'static str,
    /// Before the names that are asked for.
    prefix: String,
    layer: Option<usize>,
    pub used: HashMap<&'a str, Usage>,
    /// Those of them that [`Self::scales_of`] has given.
    pub matrix_scales: HashSet<&'a str>,
    /// What a GGUF file of the model would hold, before its config changes it.
    pub named: Named,
}

impl<'a> Tensors<'a> {
    pub fn new(checkpoint: &'a Checkpoint, layout: &'static Layout) -> Self {
        let embedding = layout.embedding.shown(checkpoint.dialect);
        let has_embedding = |root: &&str| checkpoint.tensor(&format!("{root}{embedding}.weight")).is_some();
        let root = match checkpoint.dialect {
            Dialect::Gguf => "",
            Dialect::HuggingFace => {
                layout.roots.iter().copied().chain([""]).find(has_embedding).unwrap_or(layout.roots[0])
            }
        };
        Self {
            checkpoint,
            layout,
            root,
            prefix: root.into(),
            layer: None,
            used: HashMap::new(),
            matrix_scales: HashSet::new(),
            named: Named::new(),
        }
    }

    pub fn is_gguf(&self) -> bool {
        self.checkpoint.dialect == Dialect::Gguf
    }

    pub fn dialect(&self) -> Dialect {
        self.checkpoint.dialect
    }

    /// The one that names are in.
    pub fn layer(&self) -> Option<usize> {
        self.layer
    }

    /// Whether it is a folder whose names have no root.
    pub fn is_bare(&self) -> bool {
        self.root.is_empty() && !self.is_gguf()
    }

    /// From here on, names are those of this layer's tensors, or with `None` of the model's own.
    pub fn enter(&mut self, layer: Option<usize>) {
        self.layer = layer;
        let layers = if self.is_gguf() { self.layout.gguf_layers } else { self.layout.layers };
        self.prefix = layer.map_or(self.root.into(), |layer| format!("{}{layers}.{layer}.", self.root));
    }

    /// From here on, names are those beside the model, where transformers keeps a head.
    pub fn enter_head(&mut self) {
        self.layer = None;
        self.prefix = self.root.strip_suffix(".model.").map_or(String::new(), |outer| format!("{outer}."));
    }

    /// From here on, names are whole, as those of sentence-transformers' modules are.
    pub fn enter_modules(&mut self) {
        self.layer = None;
        self.prefix.clear();
    }

    /// A tensor that does not count as used by this.
    pub fn peek(&self, name: Name<'_>, suffix: &str) -> Option<&'a Tensor> {
        let stem = format!("{}{}", self.prefix, name.of(self.checkpoint.dialect)?);
        let with = |suffix| self.checkpoint.tensor(&format!("{stem}{suffix}"));
        // Checkpoints that came from TensorFlow have its words.
        with(suffix).or_else(|| match suffix {
            ".weight" if stem.ends_with("LayerNorm") => with(".gamma"),
            ".bias" if stem.ends_with("LayerNorm") => with(".beta"),
            _ => None,
        })
    }

    /// Also counts it as used.
    pub fn find(&mut self, name: Name<'_>, suffix: &str) -> Option<&'a Tensor> {
        let tensor = self.peek(name, suffix)?;
        self.used.entry(&tensor.name).or_insert(Usage { layer: self.layer, is_vector: false });
        self.record(name, suffix, tensor.clone());
        Some(tensor)
    }

    /// Says what GGUF holds under a name, where the forward pass has made it from other tensors.
    pub fn record(&mut self, name: Name<'_>, suffix: &str, tensor: Tensor) {
        if let Some(name) = name.gguf {
            self.named.insert((self.layer, format!("{name}{suffix}")), tensor);
        }
    }

    /// Says that GGUF does not hold a tensor that was used.
    pub fn forget(&mut self, name: Name<'_>, suffix: &str) {
        self.named.remove(&(self.layer, format!("{}{suffix}", name.shown(Dialect::Gguf))));
    }

    pub fn record_vector(&mut self, name: Name<'_>, suffix: &str, shape: &[usize], values: &[f32]) {
        self.record(name, suffix, Tensor::of_floats(name.shown(Dialect::Gguf), shape.into(), values));
    }

    pub fn get(&mut self, name: Name<'_>, suffix: &str, shape: &[usize]) -> Result<&'a Tensor> {
        let tensor = self.find(name, suffix).ok_or_else(|| {
            error!(
                InvalidModel,
                "tensor {}{}{suffix} is missing. Download or convert the model again",
                self.prefix,
                name.shown(self.checkpoint.dialect)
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

    /// The height of a matrix that no setting gives. [`Self::get`] tells if it is missing or empty.
    pub fn rows(&self, name: Name<'_>) -> usize {
        self.peek(name, ".weight").map_or(1, |matrix| matrix.rows().max(1))
    }

    pub fn vector(&mut self, name: Name<'_>, suffix: &str, shape: &[usize]) -> Result<Vector> {
        let tensor = self.get(name, suffix, shape)?;
        self.used.insert(&tensor.name, Usage { layer: self.layer, is_vector: true });
        Matrix::decode_vector(tensor)
    }

    pub fn optional_vector(
        &mut self,
        name: Name<'_>,
        suffix: &str,
        shape: &[usize],
    ) -> Result<Option<Vector>> {
        self.peek(name, suffix).map(|_| self.vector(name, suffix, shape)).transpose()
    }

    /// Counts every tensor of a layer as used.
    pub fn skip_layer(&mut self, layer: usize) {
        self.enter(Some(layer));
        self.use_all(&self.prefix.clone(), false);
    }

    /// Counts every tensor whose name starts so as used.
    pub fn use_all(&mut self, prefix: &str, is_vector: bool) {
        let names = self.checkpoint.tensors.iter().map(|tensor| tensor.name.as_str());
        self.used.extend(
            names
                .filter(|name| name.starts_with(prefix))
                .map(|name| (name, Usage { layer: None, is_vector })),
        );
    }

    /// A tensor that nothing used is a part of the model that would be silently left out.
    pub fn ensure_all_used(&self, architecture: &str) -> Result<()> {
        let names = self.checkpoint.tensors.iter().map(|tensor| tensor.name.as_str());
        let is_needless = |name: &str| {
            let within = name.strip_prefix(self.root).unwrap_or(name);
            // Old checkpoints store the rotary frequencies, which follow from the settings.
            name.ends_with("rotary_emb.inv_freq")
                || self.is_gguf() && scales::is_for_rounding(name)
                || self.layout.needless.iter().any(|start| within.starts_with(start))
        };
        let is_tower = |name: &str| {
            self.layout.towers.iter().any(|tower| name.trim_start_matches("model.").starts_with(tower))
        };
        let unused: Vec<_> = names
            .filter(|name| !self.used.contains_key(name) && !is_needless(name) && !is_tower(name))
            .collect();
        ensure!(
            unused.is_empty(),
            Unsupported,
            "the model has {} tensor(s) that the {architecture} architecture does not use, such as {}, and would \
             answer wrongly without them. Use a standard model of this family, or check that its settings are its own",
            unused.len(),
            unused[0]
        );
        Ok(())
    }
}
