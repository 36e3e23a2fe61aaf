//! The ops that carry a state from token to token.

use wgpu::Buffer;

use super::{Context, Lowering};
use crate::Remedy;
use crate::backend::wgpu::dispatch::Launch;
use crate::error::{Result, ensure};
use crate::graph::{CausalConv, GatedDelta, Plan, StateId, StateSpace, Store, ValueId};

/// Beyond this, a column or a window no longer fits in registers.
const MOST_REGISTERS: usize = 256;

pub(in crate::backend::wgpu) fn state_bytes(context: &Context, plan: &Plan, id: StateId) -> Result<u64> {
    let bytes = 4 * plan.graph.states[id.0] as u64 * plan.capacity.slots() as u64;
    context.bindable(bytes, "recurrent state", "fewer parallel sequences", Remedy::Sequences)
}

impl Lowering<'_> {
    /// `registers` is how much of the state stays in registers for one column.
    fn allocate_state(&mut self, id: StateId, registers: usize) -> Result<Buffer> {
        ensure!(
            registers <= MOST_REGISTERS,
            Unsupported[Cpu],
            "a recurrent layer of size {registers} is more than the GPU kernels take ({MOST_REGISTERS}). Use the CPU"
        );
        let slot_bytes = 4 * self.graph.states[id.0] as u64;
        let buffer = self.context.try_storage(state_bytes(self.context, self.plan, id)?)?;
        self.program.lasting.push((Store::States, buffer.clone(), slot_bytes));
        Ok(buffer)
    }

    pub(super) fn causal_conv(&mut self, op: &CausalConv, output: ValueId) -> Result<()> {
        let width = self.graph.width(output);
        let taps = op.weights.len() / width;
        let state = self.allocate_state(op.state, taps)?;
        let mut vectors = [&op.weights, op.bias.as_deref().unwrap_or_default()].concat();
        vectors.resize((taps + 1) * width, 0.0);
        let call = (self.call("causal_conv").constant("TAPS", taps))
            .flag("ACTIVATED", op.is_activated)
            .count("width", width)
            .reads("input", self.buffer(op.input))
            .reads("vectors", self.vectors(&vectors))
            .writes("state", &state)
            .writes("output", self.buffer(output));
        self.push(call, move |sizes| Launch::once([width.div_ceil(64), sizes.spans, 1]));
        Ok(())
    }

    pub(super) fn state_space(&mut self, op: &StateSpace, output: ValueId) -> Result<()> {
        let shape = op.shape;
        let floats = self.graph.states[op.state.0] as u64;
        let state = self.allocate_state(op.state, shape.state_size)?;
        let parts = shape.state_size.div_ceil(32);
        let call = (self.call("state_space").constant("STATE_SIZE", shape.state_size))
            .constant("PARTS", parts)
            .constant("OWN_ENTRIES", shape.state_size.div_ceil(parts))
            .count("heads", shape.heads)
            .count("head_size", shape.head_size)
            .count("groups", shape.groups)
            .reads("input", self.buffer(op.input))
            .reads("times", self.buffer(op.time))
            .reads("vectors", self.vectors(&[&*op.rates, &op.time_bias, &op.skips].concat()))
            .writes("state", &state)
            .writes("output", self.buffer(output));
        self.push(call, move |sizes| {
            let launch = Launch::once([shape.head_size.div_ceil(32), sizes.spans, shape.heads]);
            Launch { work: 3 * floats * sizes.tokens as u64, ..launch }
        });
        Ok(())
    }

    pub(super) fn gated_delta(&mut self, op: &GatedDelta, output: ValueId) -> Result<()> {
        let shape = op.shape;
        let floats = self.graph.states[op.state.0] as u64;
        let vectors = self.vectors(&[&*op.rates, &op.decay_bias].concat());
        let state = self.allocate_state(op.state, shape.key_size)?;
        let parts = shape.key_size.div_ceil(32).min(4);
        for (kernel, chunked) in [("gated_delta", false), ("gated_delta_chunked", true)] {
            let call = (self.call(kernel).constant("KEY_SIZE", shape.key_size))
                .constant("PARTS", parts)
                .constant("OWN_ENTRIES", shape.key_size.div_ceil(parts))
                .flag("IN_TURN", shape.in_turn)
                .count("key_heads", shape.key_heads)
                .count("value_heads", shape.value_heads)
                .count("value_size", shape.value_size)
                .reads("input", self.buffer(op.input))
                .reads("decay", self.buffer(op.decay))
                .reads("strength", self.buffer(op.strength))
                .reads("vectors", vectors.clone())
                .writes("state", &state)
                .writes("output", self.buffer(output));
            self.push(call, move |sizes| {
                let launch = Launch::once([shape.value_size.div_ceil(32), sizes.spans, shape.value_heads]);
                Launch { work: 4 * floats * sizes.tokens as u64, ..launch }
                    .only_if(chunked == (sizes.longest_span > 1 && !sizes.invariant))
            });
        }
        Ok(())
    }
}
