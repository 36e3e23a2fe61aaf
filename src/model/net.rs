//! A graph under construction, with the layers that families share. Every tensor is checked as it is used.

use std::collections::HashSet;

use super::CANDIDATES;
use super::settings::{Names, Settings};
use crate::error::{Result, ensure, error};
use crate::format::{Checkpoint, Tensor};
use crate::graph::{Activation, Graph, Matrix, Norm, ValueId, Vector};
use crate::quant::{Quantization, Role};

const EMBEDDING: Names<'_> = ["token_embd", "model.embed_tokens"];
const HEAD: Names<'_> = ["output", "lm_head"];

pub(super) struct Net<'a> {
    pub graph: Graph,
    pub settings: Settings<'a>,
    pub layers: usize,
    pub width: usize,
    epsilon: f32,
    checkpoint: &'a Checkpoint,
    quantization: Option<Quantization>,
    /// Before the names of the current layer's tensors.
    prefix: String,
    used: HashSet<&'a str>,
    embedding: Option<Matrix>,
}

impl<'a> Net<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        architecture: &'a str,
        quantization: Option<Quantization>,
    ) -> Result<Self> {
        let settings = Settings { metadata: &checkpoint.metadata, dialect: checkpoint.dialect, architecture };
        Ok(Self {
            graph: Graph::default(),
            settings,
            layers: settings.size(["block_count", "num_hidden_layers"])?,
            width: settings.size(["embedding_length", "hidden_size"])?,
            epsilon: settings.get(["attention.layer_norm_rms_epsilon", "rms_norm_eps"])?.unwrap_or(1e-6)
                as f32,
            checkpoint,
            quantization,
            prefix: String::new(),
            used: HashSet::new(),
            embedding: None,
        })
    }

    /// From here on, names are those of this layer's tensors.
    pub fn enter(&mut self, layer: usize) {
        self.graph.layer = layer;
        self.prefix =
            if self.settings.is_gguf() { format!("blk.{layer}.") } else { format!("model.layers.{layer}.") };
    }

    pub fn embed(&mut self) -> Result<ValueId> {
        let stored = self.find(EMBEDDING, ".weight").map(Tensor::rows);
        let vocabulary = self.settings.size_or(["vocab_size", "vocab_size"], stored.unwrap_or(1))?;
        let role = if self.is_tied()? { Role::Head } else { Role::Other };
        let table = self.matrix(EMBEDDING, [vocabulary, self.width], role)?;
        self.embedding = Some(table.clone());
        Ok(self.graph.gather(table))
    }

    /// The final norm and the output head, on the rows whose logits are wanted.
    pub fn head(&mut self, hidden: ValueId) -> Result<()> {
        (self.graph.layer, self.prefix) = (self.layers, String::new());
        let wanted = self.graph.select_outputs(hidden);
        let normed = self.norm(wanted, ["output_norm", "model.norm"])?;
        let mut weight = self.embedding.clone().expect("a forward pass starts by embedding");
        if self.is_tied()? {
            self.find(HEAD, ".weight");
        } else {
            weight = self.matrix(HEAD, [weight.rows, self.width], Role::Head)?;
        }
        let logits = self.graph.mat_mul(normed, weight, None);
        let candidates = self.graph.top_k(logits, CANDIDATES.min(self.graph.width(logits)));
        self.graph.outputs = vec![candidates, logits];
        Ok(())
    }

    fn is_tied(&self) -> Result<bool> {
        let absent = self.checkpoint.tensor(&self.name(HEAD, ".weight")).is_none();
        Ok(self.settings.get(["", "tie_word_embeddings"])?.unwrap_or(absent))
    }

    pub fn norm(&mut self, input: ValueId, names: Names<'_>) -> Result<ValueId> {
        let weight = self.tensor(names, ".weight", &[self.graph.width(input)])?;
        Ok(self.graph.rms_norm(input, Norm { weight: Matrix::decode_vector(weight)?, epsilon: self.epsilon }))
    }

    /// A projection to `width` values, with its bias if the checkpoint has one.
    pub fn linear(&mut self, input: ValueId, names: Names<'_>, width: usize) -> Result<ValueId> {
        let sensitive = Role::Sensitive { layer: self.graph.layer, layers: self.layers };
        let role = if matches!(names[0], "attn_v" | "ffn_down") { sensitive } else { Role::Other };
        let weight = self.matrix(names, [width, self.graph.width(input)], role)?;
        let bias = self.optional_vector(names, ".bias", width)?;
        Ok(self.graph.mat_mul(input, weight, bias))
    }

    /// The gated feed-forward block.
    pub fn feed_forward(&mut self, input: ValueId, activation: Activation) -> Result<ValueId> {
        let inner = self.settings.size(["feed_forward_length", "intermediate_size"])?;
        let gate = self.linear(input, ["ffn_gate", "mlp.gate_proj"], inner)?;
        let up = self.linear(input, ["ffn_up", "mlp.up_proj"], inner)?;
        let gated = self.graph.glu(gate, up, activation);
        self.linear(gated, ["ffn_down", "mlp.down_proj"], self.width)
    }

    pub fn optional_vector(
        &mut self,
        names: Names<'_>,
        suffix: &str,
        length: usize,
    ) -> Result<Option<Vector>> {
        if self.find(names, suffix).is_none() {
            return Ok(None);
        }
        Matrix::decode_vector(self.tensor(names, suffix, &[length])?).map(Some)
    }

    fn matrix(&mut self, names: Names<'_>, shape: [usize; 2], role: Role) -> Result<Matrix> {
        let tensor = self.tensor(names, ".weight", &shape)?;
        let Some(quantization) = self.quantization else {
            return Ok(Matrix::new(tensor.clone(), tensor.format));
        };
        ensure!(
            tensor.format.is_dense(),
            InvalidRequest,
            "this model is already quantized ({} is {}), and quantizing twice loses much more. \
             Leave out --quant, or start from an F16, BF16 or F32 model",
            tensor.name,
            tensor.format.name()
        );
        Ok(Matrix::new(tensor.clone(), quantization.format(role, shape[1])))
    }

    fn name(&self, names: Names<'_>, suffix: &str) -> String {
        format!("{}{}{suffix}", self.prefix, names[usize::from(!self.settings.is_gguf())])
    }

    fn find(&mut self, names: Names<'_>, suffix: &str) -> Option<&'a Tensor> {
        let tensor = self.checkpoint.tensor(&self.name(names, suffix))?;
        self.used.insert(&tensor.name);
        Some(tensor)
    }

    fn tensor(&mut self, names: Names<'_>, suffix: &str, shape: &[usize]) -> Result<&'a Tensor> {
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

    /// A tensor that nothing used is a part of the model that would be silently left out.
    pub fn ensure_all_used(&self) -> Result<()> {
        let names = self.checkpoint.tensors.iter().map(|tensor| tensor.name.as_str());
        // Old checkpoints store the rotary frequencies, which follow from the settings.
        let unused: Vec<_> = names
            .filter(|name| !self.used.contains(name) && !name.ends_with("rotary_emb.inv_freq"))
            .collect();
        ensure!(
            unused.is_empty(),
            Unsupported,
            "the model has {} tensor(s) that the {} architecture does not use, such as {}, and would answer \
             wrongly without them. Use a standard model of this family, or check that its settings are its own",
            unused.len(),
            self.settings.architecture,
            unused[0]
        );
        Ok(())
    }
}
