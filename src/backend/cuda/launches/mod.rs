//! Turns a node into launches. The fields of each follow its struct in shaders/cuda.

mod attention;
mod product;
mod recurrent;
mod top_k;

pub(super) use self::top_k::RANKED_A_PART;
use super::driver::Pointer;
use super::kernel::{Fields, Launch, Source, fields};
use super::resident::Resident;
use super::step::Sizes;
use crate::backend::layout::{HEADER_WORDS, Layout};
use crate::graph::{Activation, Graph, Node, Norm, Op, Plan, Unary, ValueId, Vector};

/// The size of each scratch buffer.
pub(super) fn scratch_bytes(plan: &Plan) -> [usize; 3] {
    let needs = plan.graph.nodes.iter().map(|node| match &node.op {
        Op::MatMul(op) => product::scratch_bytes(plan, op),
        Op::Attention(op) => attention::scratch_bytes(plan, op),
        Op::TopK { input, k } => top_k::scratch_bytes(plan, *input, *k),
        _ => [0; 3],
    });
    needs.fold([0; 3], |most, own| std::array::from_fn(|index| most[index].max(own[index])))
}

pub(super) struct Launches<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    resident: &'a Resident,
    sizes: &'a Sizes,
    layout: Layout,
}

impl<'a> Launches<'a> {
    pub fn new(plan: &'a Plan, resident: &'a Resident, sizes: &'a Sizes) -> Self {
        Self { plan, graph: &plan.graph, resident, sizes, layout: sizes.layout(&plan.graph) }
    }

    pub fn of(&self, index: usize) -> Vec<Launch> {
        let Node { ref op, output, .. } = self.graph.nodes[index];
        let rows = self.rows(output);
        let width = self.graph.width(output);
        if rows == 0 {
            return vec![];
        }
        let each_value = |entry, [rows, width]: [usize; 2], fields: Fields| {
            let grid = [rows, width.div_ceil(Source::Rows.threads()), 1];
            vec![Source::Rows.launch(entry, grid, fields![self.value(output, 0), width, fields])]
        };
        let row_op = |entry, fields| each_value(entry, [rows, width], fields);
        let operand = |value| fields![self.value(value, 0), self.graph.width(value)];
        match *op {
            Op::Gather(_) | Op::Given(_) => vec![],
            Op::SelectOutputs { input } => {
                row_op("copy", fields![operand(input), 0, self.table(self.layout.outputs)])
            }
            Op::Pool { input } => row_op("pool", fields![operand(input), self.table(self.layout.outputs)]),
            Op::Slice { input, start } => row_op("copy", fields![operand(input), start, Pointer::default()]),
            Op::Unary { input, function: Unary::Scale(factor) } => {
                row_op("scale", fields![operand(input), factor])
            }
            Op::Unary { input, function: Unary::SoftCap(cap) } => {
                row_op("soft_cap", fields![operand(input), cap])
            }
            Op::Unary { input, function: Unary::Tanh } => row_op("soft_cap", fields![operand(input), 1.0]),
            Op::Unary { input, function: Unary::Clamp(least, most) } => {
                row_op("clamp_values", fields![operand(input), least, most])
            }
            Op::Unary { input, function: Unary::Gelu } => {
                row_op("activate", fields![operand(input), Activation::Gelu])
            }
            Op::Unary { input, function: Unary::GeluErf } => {
                row_op("activate", fields![operand(input), Activation::GeluErf])
            }
            Op::LayerNorm { input, ref norm, ref bias } => row_op(
                "layer_norm",
                fields![self.value(input, 0), self.norm(Some(norm)), self.vector_or_null(bias.as_ref(), 0)],
            ),
            Op::Add { left, right } => row_op("add", fields![operand(left), operand(right)]),
            Op::Glu { gate, up, activation } => {
                row_op("glu", fields![operand(gate), operand(up), activation])
            }
            Op::ExpertCombine { input, route } => {
                row_op("expert_combine", fields![operand(input), operand(route)])
            }
            Op::RmsNorm { input, ref norm, residual, .. } => {
                let size = norm.weight.len();
                let residual = self.value_or_null(residual, 0);
                each_value(
                    "rms_norm",
                    [rows * width / size, size],
                    fields![self.value(input, 0), self.norm(Some(norm)), residual],
                )
            }
            Op::Rope(ref heads) => {
                let grid = [rows, heads.count.div_ceil(Source::Rows.warps()), 1];
                vec![Source::Rows.launch("rope", grid, fields![self.value(output, 0), self.heads(heads)])]
            }
            Op::Route(ref op) => {
                let pointers = fields![
                    self.value(op.logits, 0),
                    self.resident.vector(&op.scales, 0),
                    self.value(output, 0)
                ];
                let fields = fields![pointers, rows, op.scales.len(), op.choices, op.among_chosen];
                vec![Source::Experts.launch("route", [rows.div_ceil(Source::Experts.warps()), 1, 1], fields)]
            }
            Op::MatMul(ref op) => {
                let mut launches = self.product(op, &self.resident.weights[index], output);
                if let Some(activation) = op.activation {
                    launches.extend(row_op("activate", fields![operand(output), activation]));
                }
                launches
            }
            Op::KvWrite { ref key, ref value, cache } => vec![self.kv_write(key, value, self.cache(cache))],
            Op::Attention(ref op) => self.attention(op, output),
            Op::CausalConv(ref op) => vec![self.causal_conv(op, output)],
            Op::GatedDelta(ref op) => vec![self.gated_delta(op, output)],
            Op::TopK { input, k } => self.top_k(input, k, output),
            Op::Join(_)
            | Op::Sum { .. }
            | Op::ChooseKeys(_)
            | Op::StateSpace(_)
            | Op::Unary { function: Unary::ReluSquared | Unary::SignedRoot, .. } => {
                unreachable!("a graph with it does not load")
            }
        }
    }

    fn rows(&self, value: ValueId) -> usize {
        self.sizes.count(self.graph.shape(value).rows)
    }

    fn value(&self, value: ValueId, column: usize) -> Pointer {
        self.resident.values[self.plan.buffer(value)].at(4 * column)
    }

    fn value_or_null(&self, value: Option<ValueId>, column: usize) -> Pointer {
        value.map(|value| self.value(value, column)).unwrap_or_default()
    }

    fn vector_or_null(&self, vector: Option<&Vector>, start: usize) -> Pointer {
        vector.map(|vector| self.resident.vector(vector, start)).unwrap_or_default()
    }

    fn norm(&self, norm: Option<&Norm>) -> Fields {
        fields![self.vector_or_null(norm.map(|norm| &norm.weight), 0), norm.map_or(1.0, |norm| norm.epsilon)]
    }

    fn table(&self, word: usize) -> Pointer {
        self.resident.step.at(4 * (HEADER_WORDS + word))
    }

    fn scratch(&self, index: usize) -> Pointer {
        self.resident.scratch[index].at(0)
    }
}
