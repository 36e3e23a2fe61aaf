//! The mixture-of-experts block, and the ways in which checkpoints store its weights.

use super::name::Name;
use super::net::{Cut, Net};
use super::router::SigmoidRouter;
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::{Activation, Route, Unary, ValueId, Vector};

pub(super) const EXPERT_COUNT: Name<'_> = Name::new("expert_count", "num_experts");
pub(super) const AMONG_CHOSEN: Name<'_> = Name::new("expert_weights_norm", "norm_topk_prob");
const CHOICES: &str = "expert_used_count";
const INNER_WIDTH: &str = "expert_feed_forward_length";

/// One of an expert's three matrices.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Projection {
    pub gguf: &'static str,
    /// In a folder, under one expert.
    pub apart: &'static str,
    /// Or for all of them.
    pub together: &'static str,
}

const GATE: Projection = Projection { gguf: "ffn_gate_exps", apart: "gate_proj", together: "gate_proj" };
const UP: Projection = Projection { gguf: "ffn_up_exps", apart: "up_proj", together: "up_proj" };
const DOWN: Projection = Projection { gguf: "ffn_down_exps", apart: "down_proj", together: "down_proj" };
pub(super) const USUAL: [Projection; 3] = [GATE, UP, DOWN];
/// Mixtral's names, which others have taken.
pub(super) const NUMBERED: [Projection; 3] = [
    Projection { apart: "w1", ..GATE },
    Projection { apart: "w3", ..UP },
    Projection { apart: "w2", ..DOWN },
];
pub(super) const GATE_AND_UP: &str = "ffn_gate_up_exps";

#[derive(Clone, Copy)]
pub(super) struct Experts {
    pub count: usize,
    pub choices: usize,
    pub inner: usize,
    /// With [`Activation::ReluSquared`] there is no gate, and it applies to up.
    pub activation: Activation,
    /// See [`Route::among_chosen`].
    pub among_chosen: bool,
    /// Without one, weights are a softmax.
    pub sigmoid: Option<SigmoidRouter>,
    /// For every weight.
    pub scale: f32,
    pub has_biases: bool,
    /// The experts' module in transformers.
    pub module: &'static str,
    /// The router's.
    pub router: &'static str,
    /// The gate, up and down.
    pub projections: &'static [Projection; 3],
    /// What a folder calls gate and up in one tensor.
    pub joined: &'static str,
    /// In a folder, the rows of gate and up take turns, and dense matrices are transposed.
    pub interleaved: bool,
    /// A gate and up that a folder has in one tensor stay so in GGUF.
    pub stays_joined: bool,
}

impl Experts {
    /// `choices` and `inner` are those settings' names in transformers.
    pub fn read(settings: &Settings<'_>, choices: &str, inner: &str) -> Result<Self> {
        Self::read_with(settings, choices, Name::new(INNER_WIDTH, inner))
    }

    /// For a family whose GGUF files have another key for the width.
    pub fn read_with(settings: &Settings<'_>, choices: &str, inner: Name<'_>) -> Result<Self> {
        let other_count = settings.get(Name::folder("num_local_experts"))?;
        let count = settings.size_or(EXPERT_COUNT, other_count.unwrap_or(0))?;
        let choices = settings.size(Name::new(CHOICES, choices))?;
        ensure!(
            choices <= count,
            InvalidModel,
            "the model is corrupt: it uses {choices} of {count} experts. Download or convert it again"
        );
        Ok(Self {
            count,
            choices,
            inner: settings.layer_size(inner, 0)?,
            activation: Activation::Silu,
            among_chosen: true,
            sigmoid: None,
            scale: 1.0,
            has_biases: false,
            module: "mlp.experts",
            router: "mlp.gate",
            projections: &USUAL,
            joined: "gate_up_proj",
            interleaved: false,
            stays_joined: false,
        })
    }

    pub fn write(&self, gguf: &mut Writer) {
        gguf.set(EXPERT_COUNT, self.count);
        gguf.set(Name::gguf(CHOICES), self.choices);
        gguf.set(Name::gguf(INNER_WIDTH), self.inner);
        if self.sigmoid.is_some() {
            self.write_routing(gguf);
        } else if !self.among_chosen {
            gguf.set(AMONG_CHOSEN, false);
            gguf.only_here("`norm_topk_prob` of false");
        }
    }

    /// The router's logits.
    pub fn logits(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        net.linear(input, Name::new("ffn_gate_inp", self.router), self.count)
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let logits = self.logits(net, input)?;
        self.apply_routed(net, input, logits, vec![self.scale; self.count].into())
    }

    /// See [`Route::scales`].
    pub fn apply_routed(
        &self,
        net: &mut Net<'_>,
        input: ValueId,
        logits: ValueId,
        scales: Vector,
    ) -> Result<ValueId> {
        let sigmoid = self.sigmoid.map(|router| router.routing(net, self.count)).transpose()?;
        let route = net.graph.route(Route {
            logits,
            choices: self.choices,
            among_chosen: self.among_chosen,
            scales,
            sigmoid,
        });
        let (gate, [up, down]) = self.weights(net, net.graph.width(input))?;
        let [gate_bias, up_bias, down_bias] =
            if self.has_biases { self.biases(net)?.map(Some) } else { [None, None, None] };
        let is_joined = net.tensors.peek(Name::gguf(GATE_AND_UP), ".weight").is_some();
        let product = |net: &mut Net<'_>, input, projection: Projection, tensor, bias| -> Result<ValueId> {
            let weight = net.matrix(tensor, Name::gguf(projection.gguf))?;
            let product = net.graph.expert_mat_mul(input, route, self.count, weight, bias);
            net.cuts.insert(product, Vec::from_iter(self.half(projection, true).filter(|_| is_joined)));
            net.adapt_experts(product, [input, route], self, projection)
        };
        let [own_gate, own_up, own_down] = *self.projections;
        let gate = gate.map(|gate| product(net, input, own_gate, gate, gate_bias)).transpose()?;
        let up = product(net, input, own_up, up, up_bias)?;
        let inner = match gate {
            Some(gate) => net.graph.glu(gate, up, self.activation),
            None => net.graph.unary(up, Unary::ReluSquared),
        };
        let results = product(net, inner, own_down, down, down_bias)?;
        Ok(net.graph.expert_combine(results, route))
    }

    /// Where a gate's or an up's rows are in a matrix that has both.
    pub fn half(&self, projection: Projection, is_gguf: bool) -> Option<Cut> {
        let run = if self.interleaved && !is_gguf { 1 } else { self.inner };
        let start = [GATE, UP].iter().position(|own| own.gguf == projection.gguf)? * run;
        Some(Cut { period: 2 * run, kept: start..start + run })
    }

    /// The gate if there is one, up and down.
    fn weights(&self, net: &mut Net<'_>, width: usize) -> Result<(Option<Tensor>, [Tensor; 2])> {
        let inner = self.inner;
        let [gate, up, down] = *self.projections;
        let down = self.all(net, down, [width, inner])?;
        let in_folder = format!("{}.{}", self.module, self.joined);
        let in_gguf = format!("{GATE_AND_UP}.weight");
        let mut joined = Name::new(&in_gguf, &in_folder);
        if net.tensors.peek(joined, "").is_none() {
            let is_gated = self.activation != Activation::ReluSquared;
            let gate = is_gated.then(|| self.all(net, gate, [inner, width])).transpose()?;
            return Ok((gate, [self.all(net, up, [inner, width])?, down]));
        }
        let is_parted = !net.is_gguf() && !self.stays_joined;
        if is_parted {
            joined = Name::folder(&in_folder);
        }
        let both = self.stored_together(net, joined, [2 * inner, width])?;
        let [gate, up] = [GATE, UP].map(|projection| {
            let Cut { period, kept } = self.half(projection, net.is_gguf()).expect("these two are halves");
            both.pick_rows(period, kept)
        });
        if is_parted {
            self.record(net, GATE.gguf, &gate);
            self.record(net, UP.gguf, &up);
        }
        Ok((Some(gate), [up, down]))
    }

    /// One projection of every expert, from one tensor or from one each.
    fn all(&self, net: &mut Net<'_>, projection: Projection, shape: [usize; 2]) -> Result<Tensor> {
        let Projection { gguf, apart, together } = projection;
        let in_gguf = format!("{gguf}.weight");
        let in_folder = format!("{}.{together}", self.module);
        let together = Name::new(&in_gguf, &in_folder);
        let all = if net.is_gguf() || net.tensors.peek(together, "").is_some() {
            self.stored_together(net, together, shape)?
        } else {
            self.stored_apart(net, apart, shape)?
        };
        self.record(net, gguf, &all);
        Ok(all)
    }

    fn record(&self, net: &mut Net<'_>, name: &str, all: &Tensor) {
        let shape = vec![self.count, all.rows() / self.count, all.columns()];
        net.tensors.record(Name::gguf(name), ".weight", Tensor { shape, ..all.clone() });
    }

    fn stored_apart(&self, net: &mut Net<'_>, name: &str, shape: [usize; 2]) -> Result<Tensor> {
        let own = |expert| {
            let name = format!("{}.{expert}.{name}", self.module);
            net.tensors.get(Name::folder(&name), ".weight", &shape).cloned()
        };
        let parts = (0..self.count).map(own).collect::<Result<Vec<_>>>()?;
        ensure!(
            parts.iter().all(|part| part.format == parts[0].format),
            Unsupported,
            "{} differs in type from its fellow experts. Save the model again in one type",
            parts[0].name
        );
        Ok(Tensor::stacked(parts))
    }

    fn stored_together(
        &self,
        net: &mut Net<'_>,
        name: Name<'_>,
        [rows, columns]: [usize; 2],
    ) -> Result<Tensor> {
        // Qwen3-VL's releases have them transposed too, which transformers also tells by their shape.
        let is_transposed = |tensor: &Tensor| {
            tensor.format.is_dense() && (self.interleaved || rows != columns && tensor.columns() == rows)
        };
        if !net.is_gguf() && net.tensors.peek(name, "").is_some_and(is_transposed) {
            let shape = vec![self.count, columns, rows];
            let stored = net.tensors.get(name, "", &shape)?.clone();
            return Ok(Tensor { shape, ..stored }.transposed());
        }
        net.tensors.get(name, "", &[self.count, rows, columns]).cloned()
    }

    fn biases(&self, net: &mut Net<'_>) -> Result<[Vector; 3]> {
        let shape = [self.count, self.inner];
        let in_folder = format!("{}.down_proj_bias", self.module);
        let down =
            net.tensors.vector(Name::new("ffn_down_exps.bias", &in_folder), "", &[self.count, net.width])?;
        if net.is_gguf() {
            let mut bias = |name| net.tensors.vector(Name::gguf(name), ".bias", &shape);
            return Ok([bias(GATE.gguf)?, bias(UP.gguf)?, down]);
        }
        let joined = format!("{}.gate_up_proj_bias", self.module);
        let both = net.tensors.vector(Name::folder(&joined), "", &[self.count, 2 * self.inner])?;
        let [gate, up] = [0, 1].map(|first| both[first..].iter().step_by(2).copied().collect::<Vector>());
        net.tensors.record_vector(Name::gguf(GATE.gguf), ".bias", &shape, &gate);
        net.tensors.record_vector(Name::gguf(UP.gguf), ".bias", &shape, &up);
        Ok([gate, up, down])
    }
}
