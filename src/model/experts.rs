//! The mixture-of-experts block, and the ways in which checkpoints store its weights.

use super::net::Net;
use super::settings::{Names, Settings};
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::{Activation, Route, ValueId, Vector};

const GATE: &str = "ffn_gate_exps";
const UP: &str = "ffn_up_exps";
const DOWN: &str = "ffn_down_exps";

#[derive(Clone)]
pub(super) struct Experts {
    pub count: usize,
    pub choices: usize,
    pub inner: usize,
    pub activation: Activation,
    /// See [`Route::among_chosen`].
    pub among_chosen: bool,
    pub scales: Option<Vector>,
    /// The experts' module in transformers.
    pub module: &'static str,
    /// gpt-oss's experts have biases. In a folder, their gate and up take turns, and dense ones are transposed.
    pub like_gpt_oss: bool,
}

impl Experts {
    /// `choices` and `inner` are those settings' names in transformers.
    pub fn read(settings: Settings<'_>, choices: &str, inner: &str) -> Result<Self> {
        let count = settings.size_or(
            ["expert_count", "num_experts"],
            settings.get(["", "num_local_experts"])?.unwrap_or(0),
        )?;
        let choices = settings.size(["expert_used_count", choices])?;
        ensure!(
            choices <= count,
            InvalidModel,
            "the model is corrupt: it uses {choices} of {count} experts. Download or convert it again"
        );
        let inner = settings.size(["expert_feed_forward_length", inner])?;
        let (activation, module) = (Activation::Silu, "mlp.experts");
        Ok(Self {
            count,
            choices,
            inner,
            activation,
            among_chosen: true,
            scales: None,
            module,
            like_gpt_oss: false,
        })
    }

    /// The router's logits.
    pub fn logits(&self, net: &mut Net<'_>, input: ValueId, module: &str) -> Result<ValueId> {
        net.linear(input, ["ffn_gate_inp", module], self.count)
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId, logits: ValueId) -> Result<ValueId> {
        let scales = self.scales.clone().unwrap_or_else(|| vec![1.0; self.count].into());
        let route =
            net.graph.route(Route { logits, choices: self.choices, among_chosen: self.among_chosen, scales });
        let [gate, up, down] = self.weights(net)?;
        let [gate_bias, up_bias, down_bias] =
            if self.like_gpt_oss { self.biases(net)?.map(Some) } else { [None, None, None] };
        let product = |net: &mut Net<'_>, input, name, tensor, bias| -> Result<ValueId> {
            let weight = net.matrix(tensor, name)?;
            Ok(net.graph.expert_mat_mul(input, route, self.count, weight, bias))
        };
        let (gate, up) = (product(net, input, GATE, gate, gate_bias)?, product(net, input, UP, up, up_bias)?);
        let gated = net.graph.glu(gate, up, self.activation);
        let results = product(net, gated, DOWN, down, down_bias)?;
        Ok(net.graph.expert_combine(results, route))
    }

    fn weights(&self, net: &mut Net<'_>) -> Result<[Tensor; 3]> {
        let (inner, width) = (self.inner, net.width);
        let both = format!("{}.gate_up_proj", self.module);
        let both = ["ffn_gate_up_exps.weight", &both];
        let down = self.all(net, DOWN, "down_proj", [width, inner])?;
        if net.tensors.find(both, "").is_none() {
            return Ok([
                self.all(net, GATE, "gate_proj", [inner, width])?,
                self.all(net, UP, "up_proj", [inner, width])?,
                down,
            ]);
        }
        let both = self.stored_together(net, both, [2 * inner, width])?;
        let run = if self.like_gpt_oss && !net.settings.is_gguf() { 1 } else { inner };
        Ok([both.pick_rows(2 * run, 0..run), both.pick_rows(2 * run, run..2 * run), down])
    }

    /// One projection of every expert, from one tensor or from one each.
    fn all(&self, net: &mut Net<'_>, gguf: &str, name: &str, shape: [usize; 2]) -> Result<Tensor> {
        let together = [format!("{gguf}.weight"), format!("{}.{name}", self.module)];
        let together = together.each_ref().map(String::as_str);
        if net.settings.is_gguf() || net.tensors.find(together, "").is_some() {
            return self.stored_together(net, together, shape);
        }
        let own = |expert| {
            net.tensors.get(["", &format!("{}.{expert}.{name}", self.module)], ".weight", &shape).cloned()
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
        names: Names<'_>,
        [rows, columns]: [usize; 2],
    ) -> Result<Tensor> {
        let is_dense = net.tensors.find(names, "").is_some_and(|tensor| tensor.format.is_dense());
        if self.like_gpt_oss && is_dense && !net.settings.is_gguf() {
            let shape = vec![self.count, columns, rows];
            let stored = net.tensors.get(names, "", &shape)?.clone();
            return Ok(Tensor { shape, ..stored }.transposed());
        }
        net.tensors.get(names, "", &[self.count, rows, columns]).cloned()
    }

    fn biases(&self, net: &mut Net<'_>) -> Result<[Vector; 3]> {
        let (count, width) = (self.count, net.width);
        let down =
            net.tensors.vector(["ffn_down_exps.bias", "mlp.experts.down_proj_bias"], "", &[count, width])?;
        if net.settings.is_gguf() {
            let mut bias = |name| net.tensors.vector([name, ""], ".bias", &[count, self.inner]);
            return Ok([bias(GATE)?, bias(UP)?, down]);
        }
        let both = net.tensors.vector(["", "mlp.experts.gate_up_proj_bias"], "", &[count, 2 * self.inner])?;
        let [gate, up] = [0, 1].map(|first| both[first..].iter().step_by(2).copied().collect());
        Ok([gate, up, down])
    }
}
