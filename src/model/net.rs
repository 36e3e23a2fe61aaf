//! A graph under construction, with the plain layers that families share.

use std::collections::HashMap;
use std::ops::Range;

use super::adapters::{Adapters, Target};
use super::common::Common;
use super::name::Name;
use super::outputs::has_own_head;
use super::task::Task;
use super::tensors::Tensors;
use crate::error::{Result, ensure};
use crate::format::{Dialect, Tensor};
use crate::graph::{Activation, Graph, Matrix, Norm, Unary, ValueId, Vector};
use crate::quant::{Quantization, Site, Traits};

pub(super) const ATTENTION_NORM: Name<'_> = Name::new("attn_norm", "input_layernorm");
pub(super) const FEED_FORWARD_NORM: Name<'_> = Name::new("ffn_norm", "post_attention_layernorm");
/// The gate, up and down projections.
pub(super) const FEED_FORWARD: [Name<'_>; 3] = [
    Name::new("ffn_gate", "mlp.gate_proj"),
    Name::new("ffn_up", "mlp.up_proj"),
    Name::new("ffn_down", "mlp.down_proj"),
];
/// GGUF's names of the same for an expert that every token has.
pub(super) const SHARED_EXPERT: [&str; 3] = ["ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"];

/// Out of every `period` rows, those to keep.
#[derive(Clone)]
pub(super) struct Cut {
    pub period: usize,
    pub kept: Range<usize>,
}

pub(super) struct Net<'a> {
    pub graph: Graph,
    pub tensors: Tensors<'a>,
    pub adapters: Adapters<'a>,
    /// For each product with a part of a stored matrix, which part.
    pub cuts: HashMap<ValueId, Vec<Cut>>,
    pub common: &'a Common,
    pub task: &'a Task,
    pub width: usize,
    /// Whether norms store their weights less 1.
    pub norms_from_zero: bool,
    pub logit_divisor: f32,
    pub traits: Traits,
    quantization: Option<Quantization>,
    embedding: Option<Matrix>,
}

impl<'a> Net<'a> {
    pub fn new(
        tensors: Tensors<'a>,
        common: &'a Common,
        task: &'a Task,
        traits: Traits,
        quantization: Option<Quantization>,
    ) -> Self {
        Self {
            graph: Graph::default(),
            tensors,
            adapters: Adapters::default(),
            cuts: HashMap::new(),
            common,
            task,
            width: common.width,
            norms_from_zero: false,
            logit_divisor: 1.0,
            traits,
            quantization,
            embedding: None,
        }
    }

    /// llama.cpp's converter changes some values as well as their names.
    pub fn is_gguf(&self) -> bool {
        self.tensors.is_gguf()
    }

    /// From here on, names are those of this layer's tensors.
    pub fn enter(&mut self, layer: usize) {
        self.graph.layer = layer;
        self.tensors.enter(Some(layer));
    }

    /// Each token's embedding, times `scale`.
    pub fn embed(&mut self, scale: f32) -> Result<ValueId> {
        self.traits.is_tied = !has_own_head(&mut self.tensors);
        self.tensors.enter(None);
        let name = self.tensors.layout.embedding;
        let vocabulary = self.common.vocabulary.unwrap_or(self.tensors.rows(name));
        let table = self.weight(name, vocabulary, self.width)?;
        self.embedding = Some(table.clone());
        let rows = self.graph.embed(table, scale);
        self.adapt_lookup(rows, name, scale)
    }

    pub fn embedding(&self) -> &Matrix {
        self.embedding.as_ref().expect("a forward pass starts by embedding")
    }

    pub fn norm(&mut self, input: ValueId, name: Name<'_>) -> Result<ValueId> {
        self.norm_by_runs(input, name, self.graph.width(input))
    }

    /// Normalizes each run of `size` values by itself.
    pub fn norm_by_runs(&mut self, input: ValueId, name: Name<'_>, size: usize) -> Result<ValueId> {
        let weight = self.norm_weight(name, size)?;
        Ok(self.norm_with(input, weight))
    }

    /// The same with a weight for every value of the row.
    pub fn grouped_norm(&mut self, input: ValueId, name: Name<'_>, size: usize) -> Result<ValueId> {
        let weight = self.norm_weight(name, self.graph.width(input))?;
        Ok(self.graph.grouped_rms_norm(input, Norm { weight, epsilon: self.common.epsilon }, size))
    }

    pub fn norm_weight(&mut self, name: Name<'_>, size: usize) -> Result<Vector> {
        let stored = self.tensors.vector(name, ".weight", &[size])?;
        if !self.norms_from_zero {
            return Ok(stored);
        }
        let weight: Vector = stored.iter().map(|weight| 1.0 + weight).collect();
        self.tensors.record_vector(name, ".weight", &[size], &weight);
        Ok(weight)
    }

    pub fn norm_with(&mut self, input: ValueId, weight: Vector) -> ValueId {
        self.graph.rms_norm(input, Norm { weight, epsilon: self.common.epsilon })
    }

    /// With its bias if the checkpoint has one.
    pub fn layer_norm(&mut self, input: ValueId, name: Name<'_>) -> Result<ValueId> {
        let width = self.graph.width(input);
        let weight = self.norm_weight(name, width)?;
        let bias = self.bias(name, width)?;
        Ok(self.graph.layer_norm(input, Norm { weight, epsilon: self.common.epsilon }, bias))
    }

    pub fn scale(&mut self, input: ValueId, factor: f32) -> ValueId {
        if factor == 1.0 { input } else { self.graph.unary(input, Unary::Scale(factor)) }
    }

    /// A projection to `width` values, with its bias if the checkpoint has one.
    pub fn linear(&mut self, input: ValueId, name: Name<'_>, width: usize) -> Result<ValueId> {
        self.linear_part(input, name, width, &[])
    }

    /// Of a projection to `width` values, what is left after each of `cuts`.
    pub fn linear_part(
        &mut self,
        input: ValueId,
        name: Name<'_>,
        width: usize,
        cuts: &[Cut],
    ) -> Result<ValueId> {
        let mut stored = self.tensors.get(name, ".weight", &[width, self.graph.width(input)])?.clone();
        let mut bias = self.bias(name, width)?;
        for Cut { period, kept } in cuts.iter().filter(|cut| cut.kept.len() < cut.period) {
            bias = bias
                .map(|bias| bias.chunks(*period).flat_map(|values| &values[kept.clone()]).copied().collect());
            stored = stored.pick_rows(*period, kept.clone());
        }
        let weight = self.matrix(stored, name)?;
        let product = self.graph.mat_mul(input, weight, bias);
        self.cuts.insert(product, cuts.into());
        self.adapt(product, input, Target { name, rows: width, cuts })
    }

    /// Projections to `widths` values, which are stored as one matrix.
    pub fn linear_split<const N: usize>(
        &mut self,
        input: ValueId,
        name: Name<'_>,
        widths: [usize; N],
    ) -> Result<[ValueId; N]> {
        let period = widths.iter().sum();
        let mut products = [input; N];
        let mut start = 0;
        for (product, width) in products.iter_mut().zip(widths) {
            *product =
                self.linear_part(input, name, period, &[Cut { period, kept: start..start + width }])?;
            start += width;
        }
        Ok(products)
    }

    /// Two projections that newer GGUF files keep as one matrix, called `joined`.
    pub fn linear_pair(
        &mut self,
        input: ValueId,
        joined: &str,
        names: [Name<'_>; 2],
        widths: [usize; 2],
    ) -> Result<[ValueId; 2]> {
        if self.tensors.peek(Name::gguf(joined), ".weight").is_none() {
            return Ok([self.linear(input, names[0], widths[0])?, self.linear(input, names[1], widths[1])?]);
        }
        let products = self.linear_split(input, Name::gguf(joined), widths)?;
        let mut adapted = |index: usize| {
            self.adapt(products[index], input, Target { name: names[index], rows: widths[index], cuts: &[] })
        };
        Ok([adapted(0)?, adapted(1)?])
    }

    /// A projection by a view of what is stored, which GGUF holds under `name`.
    pub fn linear_view(&mut self, input: ValueId, name: Name<'_>, view: Tensor) -> Result<ValueId> {
        self.tensors.record(name, ".weight", view.clone());
        let rows = view.rows();
        let weight = self.matrix(view, name)?;
        let product = self.graph.mat_mul(input, weight, None);
        self.adapt(product, input, Target { name, rows, cuts: &[] })
    }

    fn bias(&mut self, name: Name<'_>, width: usize) -> Result<Option<Vector>> {
        if self.common.promised_biases.contains(&name) {
            return self.tensors.vector(name, ".bias", &[width]).map(Some);
        }
        self.tensors.optional_vector(name, ".bias", &[width])
    }

    /// The gated feed-forward block.
    pub fn feed_forward(&mut self, input: ValueId, inner: usize, activation: Activation) -> Result<ValueId> {
        self.feed_forward_named(input, FEED_FORWARD, inner, activation)
    }

    pub fn feed_forward_named(
        &mut self,
        input: ValueId,
        [gate, up, down]: [Name<'_>; 3],
        inner: usize,
        activation: Activation,
    ) -> Result<ValueId> {
        let gate = self.linear(input, gate, inner)?;
        let up = self.linear(input, up, inner)?;
        let gated = self.graph.glu(gate, up, activation);
        self.linear(gated, down, self.width)
    }

    /// A stored matrix, in the format that it will run in.
    pub fn weight(&mut self, name: Name<'_>, rows: usize, columns: usize) -> Result<Matrix> {
        let stored = self.tensors.get(name, ".weight", &[rows, columns])?;
        self.matrix(stored.clone(), name)
    }

    /// `tensor`, which plays the part of `name`, in the format that it will run in.
    pub fn matrix(&mut self, tensor: Tensor, name: Name<'_>) -> Result<Matrix> {
        // A folder may hold experts in MXFP4 beside other weights that can still be quantized.
        ensure!(
            self.quantization.is_none() || tensor.format.is_dense() || !self.is_gguf(),
            InvalidRequest[Quantization],
            "this model is already quantized ({} is {}), and quantizing twice loses much more. \
             Run it as it is, or start from an F16, BF16 or F32 model",
            tensor.name,
            tensor.format.name()
        );
        let site = Site::new(name.shown(Dialect::Gguf), self.graph.layer, self.traits);
        let columns = tensor.columns();
        let quantization = self.quantization.filter(|_| tensor.format.is_dense());
        let format =
            quantization.map_or(tensor.format, |mix| mix.wanted(site, self.traits, columns).fitting(columns));
        let mut matrix = Matrix::new(tensor, format);
        matrix.scales = self.tensors.scales_of(matrix.name())?;
        Ok(matrix)
    }
}
