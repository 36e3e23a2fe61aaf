//! The mixture-of-experts block, and the ways in which checkpoints store its weights.

use super::name::Name;
use super::net::{Cut, Net};
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::{Activation, Route, ValueId, Vector};

pub(super) const EXPERT_COUNT: Name<'_> = Name::new("expert_count", "num_experts");
const CHOICES: &str = "expert_used_count";
const INNER_WIDTH: &str = "expert_feed_forward_length";

/// One of an expert's three matrices.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Projection {
    pub gguf: &'static str,
    pub folder: &'static str,
}

const GATE: Projection = Projection { gguf: "ffn_gate_exps", folder: "gate_proj" };
const UP: Projection = Projection { gguf: "ffn_up_exps", folder: "up_proj" };
const DOWN: Projection = Projection { gguf: "ffn_down_exps", folder: "down_proj" };
pub(super) const GATE_AND_UP: &str = "ffn_gate_up_exps";

#[derive(Clone, Copy)]
pub(super) struct Experts {
    pub count: usize,
    pub choices: usize,
    pub inner: usize,
    pub activation: Activation,
    /// See [`Route::among_chosen`].
    pub among_chosen: bool,
    pub has_biases: bool,
    /// The experts' module in transformers.
    pub module: &'static str,
    /// The router's.
    pub router: &'static str,
    /// In a folder, the rows of gate and up take turns, and dense matrices are transposed.
    pub interleaved: bool,
    /// A gate and up that a folder has in one tensor stay so in GGUF.
    pub stays_joined: bool,
}

impl Experts {
    /// `choices` and `inner` are those settings' names in transformers.
    pub fn read(settings: &Settings<'_>, choices: &str, inner: &str) -> Result<Self> {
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
            inner: settings.size(Name::new(INNER_WIDTH, inner))?,
            activation: Activation::Silu,
            among_chosen: true,
            has_biases: false,
            module: "mlp.experts",
            router: "mlp.gate",
            interleaved: false,
            stays_joined: false,
        })
    }

    pub fn write(&self, gguf: &mut Writer) {
        gguf.set(EXPERT_COUNT, self.count);
        gguf.set(Name::gguf(CHOICES), self.choices);
        gguf.set(Name::gguf(INNER_WIDTH), self.inner);
    }

    /// The router's logits.
    pub fn logits(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        net.linear(input, Name::new("ffn_gate_inp", self.router), self.count)
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let logits = self.logits(net, input)?;
        self.apply_routed(net, input, logits, vec![1.0; self.count].into())
    }

    /// See [`Route::scales`].
    pub fn apply_routed(
        &self,
        net: &mut Net<'_>,
        input: ValueId,
        logits: ValueId,
        scales: Vector,
    ) -> Result<ValueId> {
        let route =
            net.graph.route(Route { logits, choices: self.choices, among_chosen: self.among_chosen, scales });
        let [gate, up, down] = self.weights(net)?;
        let [gate_bias, up_bias, down_bias] =
            if self.has_biases { self.biases(net)?.map(Some) } else { [None, None, None] };
        let is_joined = net.tensors.peek(Name::gguf(GATE_AND_UP), ".weight").is_some();
        let product = |net: &mut Net<'_>, input, projection: Projection, tensor, bias| -> Result<ValueId> {
            let weight = net.matrix(tensor, Name::gguf(projection.gguf))?;
            let product = net.graph.expert_mat_mul(input, route, self.count, weight, bias);
            net.cuts.insert(product, Vec::from_iter(self.half(projection, true).filter(|_| is_joined)));
            net.adapt_experts(product, [input, route], self, projection)
        };
        let gate = product(net, input, GATE, gate, gate_bias)?;
        let up = product(net, input, UP, up, up_bias)?;
        let gated = net.graph.glu(gate, up, self.activation);
        let results = product(net, gated, DOWN, down, down_bias)?;
        Ok(net.graph.expert_combine(results, route))
    }

    /// Where a gate's or an up's rows are in a matrix that has both.
    pub fn half(&self, projection: Projection, is_gguf: bool) -> Option<Cut> {
        let run = if self.interleaved && !is_gguf { 1 } else { self.inner };
        let start = [GATE, UP].iter().position(|&own| own == projection)? * run;
        Some(Cut { period: 2 * run, kept: start..start + run })
    }

    fn weights(&self, net: &mut Net<'_>) -> Result<[Tensor; 3]> {
        let inner = self.inner;
        let width = net.width;
        let down = self.all(net, DOWN, [width, inner])?;
        let in_folder = format!("{}.gate_up_proj", self.module);
        let in_gguf = format!("{GATE_AND_UP}.weight");
        let mut joined = Name::new(&in_gguf, &in_folder);
        if net.tensors.peek(joined, "").is_none() {
            let gate = self.all(net, GATE, [inner, width])?;
            let up = self.all(net, UP, [inner, width])?;
            return Ok([gate, up, down]);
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
        Ok([gate, up, down])
    }

    /// One projection of every expert, from one tensor or from one each.
    fn all(&self, net: &mut Net<'_>, projection: Projection, shape: [usize; 2]) -> Result<Tensor> {
        let Projection { gguf, folder: name } = projection;
        let in_gguf = format!("{gguf}.weight");
        let in_folder = format!("{}.{name}", self.module);
        let together = Name::new(&in_gguf, &in_folder);
        let all = if net.is_gguf() || net.tensors.peek(together, "").is_some() {
            self.stored_together(net, together, shape)?
        } else {
            self.stored_apart(net, name, shape)?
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
