//! A graph under construction, with the plain layers that families share.

use super::CANDIDATES;
use super::settings::{Names, Settings};
use super::tensors::Tensors;
use crate::error::{Result, ensure};
use crate::format::{Checkpoint, Tensor};
use crate::graph::{Activation, Graph, Matrix, Norm, Output, Unary, ValueId, Vector};
use crate::quant::{Quantization, Site, Traits};

const EMBEDDING: Names<'_> = ["token_embd", "embed_tokens"];
const HEAD: Names<'_> = ["output", "lm_head"];
pub(super) const INNER_WIDTH: Names<'_> = ["feed_forward_length", "intermediate_size"];

/// Out of every so many rows, those to keep.
pub(super) type Cut = (usize, std::ops::Range<usize>);

pub(super) struct Net<'a> {
    pub graph: Graph,
    pub settings: Settings<'a>,
    pub tensors: Tensors<'a>,
    pub layers: usize,
    pub width: usize,
    /// Whether norms store their weights less 1.
    pub norms_from_zero: bool,
    pub traits: Traits,
    epsilon: f32,
    quantization: Option<Quantization>,
    embedding: Option<Matrix>,
}

impl<'a> Net<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        settings: Settings<'a>,
        quantization: Option<Quantization>,
    ) -> Result<Self> {
        Ok(Self {
            graph: Graph::default(),
            settings,
            tensors: Tensors::new(checkpoint),
            layers: settings.size(["block_count", "num_hidden_layers"])?,
            width: settings.size(["embedding_length", "hidden_size"])?,
            norms_from_zero: false,
            traits: settings.traits(),
            epsilon: settings.epsilon()?,
            quantization,
            embedding: None,
        })
    }

    /// From here on, names are those of this layer's tensors.
    pub fn enter(&mut self, layer: usize) {
        self.graph.layer = layer;
        self.tensors.enter(Some(layer));
    }

    pub fn embed(&mut self) -> Result<ValueId> {
        self.traits.is_tied = self.is_tied()?;
        self.tensors.enter(None);
        let stored = self.tensors.find(EMBEDDING, ".weight").map(Tensor::rows);
        let vocabulary = self.settings.size_or(["vocab_size", "vocab_size"], stored.unwrap_or(1))?;
        let table = self.tensors.get(EMBEDDING, ".weight", &[vocabulary, self.width])?;
        let table = self.matrix(table.clone(), EMBEDDING[0])?;
        self.embedding = Some(table.clone());
        Ok(self.graph.embed(table, 1.0))
    }

    pub fn embedding(&self) -> &Matrix {
        self.embedding.as_ref().expect("a forward pass starts by embedding")
    }

    /// The final norm and the output head, on the rows whose logits are wanted.
    pub fn head(&mut self, hidden: ValueId) -> Result<()> {
        self.graph.layer = self.layers;
        self.tensors.enter(None);
        let wanted = self.graph.select_outputs(hidden);
        let norm =
            Norm { weight: self.norm_weight(["output_norm", "norm"], self.width)?, epsilon: self.epsilon };
        let normed = self.graph.rms_norm(wanted, norm.clone());

        let mut weight = self.embedding().clone();
        if !self.is_tied()? {
            let stored = self.tensors.get(HEAD, ".weight", &[weight.rows, self.width])?;
            weight = self.matrix(stored.clone(), HEAD[0])?;
        }
        let mut logits = self.graph.mat_mul(normed, weight, None);
        if let Some(cap) = self.settings.get::<f64>(["final_logit_softcapping"; 2])?.filter(|&cap| cap > 0.0)
        {
            logits = self.graph.unary(logits, Unary::SoftCap(cap as f32));
        }
        let candidates = self.graph.top_k(logits, CANDIDATES.min(self.graph.width(logits)));
        self.graph.expose(Output::Ranked, candidates);
        self.graph.expose(Output::Logits, logits);
        let every_token = self.graph.rms_norm(hidden, norm);
        let pooled = self.graph.pool(every_token);
        self.graph.expose(Output::Embedding, pooled);
        Ok(())
    }

    /// A head that is stored is used, whatever the settings say.
    fn is_tied(&mut self) -> Result<bool> {
        self.tensors.enter_head();
        Ok(self.tensors.find(HEAD, ".weight").is_none()
            && self.settings.get(["", "tie_word_embeddings"])? != Some(false))
    }

    pub fn norm(&mut self, input: ValueId, names: Names<'_>) -> Result<ValueId> {
        self.norm_by_runs(input, names, self.graph.width(input))
    }

    /// Normalizes each run of `size` values by itself.
    pub fn norm_by_runs(&mut self, input: ValueId, names: Names<'_>, size: usize) -> Result<ValueId> {
        let weight = self.norm_weight(names, size)?;
        Ok(self.norm_with(input, weight))
    }

    fn norm_weight(&mut self, names: Names<'_>, size: usize) -> Result<Vector> {
        let weight = self.tensors.vector(names, ".weight", &[size])?;
        Ok(if self.norms_from_zero { weight.iter().map(|weight| 1.0 + weight).collect() } else { weight })
    }

    pub fn norm_with(&mut self, input: ValueId, weight: Vector) -> ValueId {
        self.graph.rms_norm(input, Norm { weight, epsilon: self.epsilon })
    }

    pub fn scale(&mut self, input: ValueId, factor: f32) -> ValueId {
        if factor == 1.0 { input } else { self.graph.unary(input, Unary::Scale(factor)) }
    }

    /// A projection to `width` values, with its bias if the checkpoint has one.
    pub fn linear(&mut self, input: ValueId, names: Names<'_>, width: usize) -> Result<ValueId> {
        self.linear_part(input, names, width, &[])
    }

    /// Of a projection to `width` values, what is left after each of `cuts`.
    pub fn linear_part(
        &mut self,
        input: ValueId,
        names: Names<'_>,
        width: usize,
        cuts: &[Cut],
    ) -> Result<ValueId> {
        let mut stored = self.tensors.get(names, ".weight", &[width, self.graph.width(input)])?.clone();
        if self.settings.promises_bias(names)? {
            self.tensors.get(names, ".bias", &[width])?;
        }
        let mut bias = self.tensors.optional_vector(names, ".bias", &[width])?;
        for (period, run) in cuts.iter().filter(|(period, run)| run.len() < *period) {
            bias = bias
                .map(|bias| bias.chunks(*period).flat_map(|values| &values[run.clone()]).copied().collect());
            stored = stored.pick_rows(*period, run.clone());
        }
        let weight = self.matrix(stored, names[0])?;
        Ok(self.graph.mat_mul(input, weight, bias))
    }

    /// The gated feed-forward block.
    pub fn feed_forward(&mut self, input: ValueId, inner: usize, activation: Activation) -> Result<ValueId> {
        let names = [["ffn_gate", "mlp.gate_proj"], ["ffn_up", "mlp.up_proj"], ["ffn_down", "mlp.down_proj"]];
        self.feed_forward_named(input, names, inner, activation)
    }

    pub fn feed_forward_named(
        &mut self,
        input: ValueId,
        [gate, up, down]: [Names<'_>; 3],
        inner: usize,
        activation: Activation,
    ) -> Result<ValueId> {
        let (gate, up) = (self.linear(input, gate, inner)?, self.linear(input, up, inner)?);
        let gated = self.graph.glu(gate, up, activation);
        self.linear(gated, down, self.width)
    }

    /// `tensor`, which GGUF calls `name`, in the format that it will run in.
    pub fn matrix(&self, tensor: Tensor, name: &str) -> Result<Matrix> {
        // A folder may hold experts in MXFP4 beside other weights that can still be quantized.
        ensure!(
            self.quantization.is_none() || tensor.format.is_dense() || !self.settings.is_gguf(),
            InvalidRequest[Quantization],
            "this model is already quantized ({} is {}), and quantizing twice loses much more. \
             Run it as it is, or start from an F16, BF16 or F32 model",
            tensor.name,
            tensor.format.name()
        );
        let quantization = self.quantization.filter(|_| tensor.format.is_dense());
        let (site, columns) = (Site::new(name, self.graph.layer, self.traits), tensor.columns());
        let format =
            quantization.map_or(tensor.format, |mix| mix.wanted(site, self.traits, columns).fitting(columns));
        Ok(Matrix::new(tensor, format))
    }
}
