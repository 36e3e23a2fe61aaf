//! The ops that work on each row by itself.

use super::{Lowering, with_activation};
use crate::backend::wgpu::dispatch::Launch;
use crate::error::{Result, ensure};
use crate::graph::{Activation, Join, Norm, Route, Unary, ValueId};

/// Ranking more would take loops that software drivers cut short.
const MOST_EXPERTS: usize = 1024;

impl Lowering<'_> {
    /// Adds a dispatch with an invocation for each element of `output`.
    pub(super) fn push_by_element(&mut self, call: super::Call, output: ValueId) {
        let call = call.writes("output", self.buffer(output));
        self.push_by_row(call, self.graph.width(output).div_ceil(64), output);
    }

    pub(super) fn copy(&mut self, input: ValueId, start: usize, output: ValueId) {
        let call = (self.call("copy"))
            .flag("OUTPUTS", self.graph.shape(input).rows != self.graph.shape(output).rows)
            .count("input_width", self.graph.width(input))
            .count("start", start)
            .reads("input", self.buffer(input));
        self.push_by_element(call, output);
    }

    pub(super) fn join(&mut self, join: &Join, output: ValueId) {
        let shape = self.graph.shape(output);
        let mut offset = 0;
        for part in &join.parts {
            let input = self.graph.shape(part.input);
            let call = (self.call("join"))
                .count("start", part.start)
                .count("length", part.length)
                .count("step", part.step)
                .count("rounds", join.rounds)
                .count("offset", offset)
                .count("round_length", join.parts.iter().map(|part| part.length).sum())
                .count("input_rows", input.rows.per_token())
                .count("input_width", input.width)
                .count("rows", shape.rows.per_token())
                .count("width", shape.width)
                .reads("input", self.buffer(part.input))
                .writes("output", self.buffer(output));
            let workgroups = (join.rounds * part.length).div_ceil(64);
            self.push(call, move |sizes| Launch::once([workgroups, sizes.tokens, 1]));
            offset += part.length;
        }
    }

    pub(super) fn sum(&mut self, input: ValueId, of_runs: bool, factor: f32, output: ValueId) {
        let width = self.graph.width(output);
        let terms = self.graph.width(input) / width;
        let (step, spacing) = if of_runs { (1, terms) } else { (width, 1) };
        let call = (self.call("sum").count("terms", terms))
            .count("step", step)
            .count("spacing", spacing)
            .float("factor", factor)
            .reads("input", self.buffer(input));
        self.push_by_element(call, output);
    }

    pub(super) fn binary(
        &mut self,
        left: ValueId,
        right: ValueId,
        activation: Option<Activation>,
        output: ValueId,
    ) {
        let call = with_activation(self.call("binary"), activation)
            .count("left_width", self.graph.width(left))
            .reads("left", self.buffer(left))
            .reads("right", self.buffer(right));
        self.push_by_element(call, output);
    }

    pub(super) fn rms_norm(
        &mut self,
        input: ValueId,
        norm: &Norm,
        run: Option<usize>,
        residual: Option<ValueId>,
        output: ValueId,
    ) {
        let size = run.unwrap_or(norm.weight.len());
        let call = (self.call("rms_norm"))
            .flag("RESIDUAL", residual.is_some())
            .count("size", size)
            .count("runs", norm.weight.len() / size)
            .float("epsilon", norm.epsilon)
            .reads("input", self.buffer(input))
            .reads("residual", self.buffer(residual.unwrap_or(input)))
            .reads("vectors", self.vectors(&norm.weight))
            .writes("output", self.buffer(output));
        self.push_by_row(call, self.graph.width(output) / size, output);
    }

    pub(super) fn layer_norm(&mut self, input: ValueId, norm: &Norm, bias: Option<&[f32]>, output: ValueId) {
        let mut vectors = [&norm.weight, bias.unwrap_or_default()].concat();
        vectors.resize(2 * norm.weight.len(), 0.0);
        let call = (self.call("layer_norm"))
            .float("epsilon", norm.epsilon)
            .reads("input", self.buffer(input))
            .reads("vectors", self.vectors(&vectors))
            .writes("output", self.buffer(output));
        self.push_by_row(call, 1, output);
    }

    pub(super) fn pool(&mut self, input: ValueId, output: ValueId) {
        self.push_by_element(self.call("pool").reads("input", self.buffer(input)), output);
    }

    pub(super) fn unary(&mut self, input: ValueId, function: Unary, output: ValueId) {
        let factor = match function {
            Unary::Scale(factor) | Unary::SoftCap(factor) => factor,
            _ => 1.0,
        };
        let (least, most) = if let Unary::Clamp(least, most) = function { (least, most) } else { (0.0, 0.0) };
        let call = with_activation(self.call("unary"), function.activation())
            .flag("SOFT_CAP", matches!(function, Unary::SoftCap(_) | Unary::Tanh))
            .flag("CLAMP", matches!(function, Unary::Clamp(..)))
            .flag("SIGNED_ROOT", function == Unary::SignedRoot)
            .float("factor", factor)
            .float("least", least)
            .float("most", most)
            .reads("input", self.buffer(input));
        self.push_by_element(call, output);
    }

    pub(super) fn route(&mut self, op: &Route, output: ValueId) -> Result<()> {
        let experts = self.graph.width(op.logits);
        ensure!(
            experts <= MOST_EXPERTS,
            Unsupported[Cpu],
            "{experts} experts are more than the GPU kernels take ({MOST_EXPERTS}). Use the CPU"
        );
        let call = match &op.sigmoid {
            Some(routing) => (self.call("route_sigmoid").constant("EXPERT_COUNT", experts))
                .constant("GROUPS", routing.groups[0])
                .count("chosen_groups", routing.groups[1])
                .reads("vectors", self.vectors(&[&*op.scales, &routing.bias].concat())),
            None => self.call("route").count("experts", experts).reads("vectors", self.vectors(&op.scales)),
        };
        let call = (call.constant("CHOICES", op.choices))
            .flag("AMONG_CHOSEN", op.among_chosen)
            .reads("input", self.buffer(op.logits))
            .writes("output", self.buffer(output));
        self.push_by_row(call, 1, output);
        Ok(())
    }

    pub(super) fn expert_combine(&mut self, input: ValueId, route: ValueId, output: ValueId) {
        let call = (self.call("expert_combine"))
            .count("choices", self.graph.width(route) / 2)
            .reads("input", self.buffer(input))
            .reads("route", self.buffer(route));
        self.push_by_element(call, output);
    }

    pub(super) fn top_k(&mut self, input: ValueId, k: usize, output: ValueId) {
        const WORKGROUP: usize = 256;
        const ITEMS: usize = 16;
        assert!(k <= WORKGROUP);
        let shape = self.graph.shape(input);
        let count = shape.width.div_ceil(ITEMS * WORKGROUP);
        let summaries =
            self.context.storage((self.plan.capacity.count(shape.rows) * count * (2 + 2 * k) * 4) as u64);
        let levels = [
            (self.buffer(input).clone(), summaries.clone(), ITEMS, count),
            (summaries, self.buffer(output).clone(), (count * k).div_ceil(WORKGROUP), 1),
        ];
        for (level, (input, output, items, workgroups)) in levels.into_iter().enumerate() {
            let call =
                (self.call("top_k").flag("FINAL", level == 1).constant("K", k).constant("ITEMS", items))
                    .count("width", shape.width)
                    .count("summaries", count)
                    .reads("input", &input)
                    .writes("output", &output);
            self.push(call, move |sizes| Launch::once([workgroups, sizes.count(shape.rows), 1]));
        }
    }
}
