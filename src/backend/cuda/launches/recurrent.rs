//! The ops that carry a state.

use super::Launches;
use crate::backend::cuda::kernel::{Launch, Source, fields};
use crate::graph::{CausalConv, DeltaShape, GatedDelta, ValueId};

const SOURCE: Source = Source::Recurrent;

impl Launches<'_> {
    pub(super) fn causal_conv(&self, op: &CausalConv, output: ValueId) -> Launch {
        let width = self.graph.width(output);
        let fields = fields![
            fields![
                self.table(self.layout.spans),
                self.value(op.input, 0),
                self.resident.vector(&op.weights, 0)
            ],
            fields![
                self.resident.states[&op.state].at(0),
                self.value(output, 0),
                width,
                op.weights.len() / width
            ],
        ];
        SOURCE.launch("causal_conv", [self.sizes.spans, width.div_ceil(SOURCE.threads()), 1], fields)
    }

    pub(super) fn gated_delta(&self, op: &GatedDelta, output: ValueId) -> Launch {
        let DeltaShape { key_heads, value_heads, key_size, value_size, in_turn } = op.shape;
        let [input, decay, strength, output] =
            [op.input, op.decay, op.strength, output].map(|value| self.value(value, 0));
        let [rates, decay_bias] = [&op.rates, &op.decay_bias].map(|vector| self.resident.vector(vector, 0));
        let fields = fields![
            fields![self.table(self.layout.spans), input, decay, strength, rates, decay_bias],
            fields![self.resident.states[&op.state].at(0), output],
            fields![key_heads, value_heads, key_size, value_size, in_turn, DeltaShape::EPSILON],
        ];
        SOURCE.launch(
            "gated_delta",
            [self.sizes.spans, value_size.div_ceil(SOURCE.warps()), value_heads],
            fields,
        )
    }
}
