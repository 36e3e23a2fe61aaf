//! The ops that carry a state from token to token.

use wgpu::Buffer;

use super::{FLOATS, Lowering};
use crate::backend::wgpu::dispatch::Launch;
use crate::error::{Result, ensure};
use crate::graph::{CausalConv, GatedDelta, StateId, Store, ValueId};

/// Beyond this, a column or a window no longer fits an invocation's registers.
const MOST_REGISTERS: usize = 256;

impl Lowering<'_> {
    /// `registers` is how much of the state one invocation holds.
    fn allocate_state(&mut self, id: StateId, registers: usize) -> Result<Buffer> {
        ensure!(
            registers <= MOST_REGISTERS,
            Unsupported,
            "a recurrent layer of size {registers} is more than the GPU kernels take ({MOST_REGISTERS}). Use --device cpu"
        );
        let seat_bytes = 4 * self.graph.states[id.0] as u64;
        let bytes = seat_bytes * self.plan.capacity.sequences as u64;
        let buffer = self.context.bindable(bytes, "recurrent state", "fewer parallel sequences (-np)")?;
        self.program.lasting.push((Store::Seats, buffer.clone(), seat_bytes));
        Ok(buffer)
    }

    pub(super) fn causal_conv(&mut self, op: &CausalConv, output: ValueId) -> Result<()> {
        let width = self.graph.width(output);
        let taps = op.weights.len() / width;
        let state = self.allocate_state(op.state, taps)?;
        let call = (self.call("causal_conv", &["scalars"]).constant("TAPS", taps))
            .count("width", width)
            .reads("input", FLOATS, self.buffer(op.input))
            .reads("vectors", FLOATS, self.vectors(&op.weights))
            .writes("state", FLOATS, &state)
            .writes("output", FLOATS, self.buffer(output));
        self.push(call, move |sizes| Launch::once([width.div_ceil(64), sizes.spans, 1]));
        Ok(())
    }

    pub(super) fn gated_delta(&mut self, op: &GatedDelta, output: ValueId) -> Result<()> {
        let (shape, floats) = (op.shape, self.graph.states[op.state.0] as u64);
        let vectors = self.vectors(&[&*op.rates, &op.decay_bias].concat());
        let state = self.allocate_state(op.state, shape.key_size)?;
        for (kernel, chunked) in [("gated_delta", false), ("gated_delta_chunked", true)] {
            let call = (self.call(kernel, &["scalars", "delta"]).constant("KEY_SIZE", shape.key_size))
                .flag("IN_TURN", shape.in_turn)
                .count("key_heads", shape.key_heads)
                .count("value_heads", shape.value_heads)
                .count("value_size", shape.value_size)
                .reads("input", FLOATS, self.buffer(op.input))
                .reads("decay", FLOATS, self.buffer(op.decay))
                .reads("strength", FLOATS, self.buffer(op.strength))
                .reads("vectors", FLOATS, vectors.clone())
                .writes("state", FLOATS, &state)
                .writes("output", FLOATS, self.buffer(output));
            self.push(call, move |sizes| {
                let launch = Launch::once([shape.value_size.div_ceil(64), sizes.spans, shape.value_heads]);
                Launch { work: 4 * floats * sizes.tokens as u64, ..launch }
                    .only_if(chunked == (sizes.longest_span > 1 && !sizes.invariant))
            });
        }
        Ok(())
    }
}
