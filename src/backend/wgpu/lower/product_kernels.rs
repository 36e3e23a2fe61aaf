//! The sizes of each product kernel on an adapter.

use super::{Call, Lowering};
use crate::backend::wgpu::Variant;
use crate::graph::MatMul;
use crate::quant::GROUP;

impl Lowering<'_> {
    /// The kernel for a variant, and the rows that one of its workgroups covers.
    pub(super) fn product_kernel(&self, op: &MatMul, variant: Variant) -> (Call, usize) {
        let capabilities = self.tuning.capabilities;
        let groups = op.weights[0].columns.div_ceil(GROUP);
        let (call, tile_rows) = match variant {
            Variant::Direct { lanes, team } => {
                // A lane takes a group of quantized weights at a time, and a quarter of one of others.
                let is_dense = op.weights.iter().all(|weight| weight.format.is_dense());
                let lanes = busy_lanes(lanes, if is_dense { 4 * groups } else { groups });
                self.with_teams(self.call("mat_vec"), capabilities.widest.max(64), lanes, team)
            }
            Variant::Staged { lanes, team: team @ [_, tokens], integer } => {
                // Experts are many and narrow, so more of their rows share the staging.
                let lanes = if op.experts.is_some() { lanes.min(16) } else { lanes };
                let lanes = lanes.min(groups.next_power_of_two()).max(8);
                // With their sums, the inputs stay within WebGPU's 16 KiB, and for one token leave room for 12 waves.
                let room = if integer { (8192 / tokens).min(4096) } else { 2048 / tokens };
                let workgroup =
                    (32 * capabilities.narrowest).min(room / 8).clamp(64, 256).max(capabilities.widest);
                let chunk = room.min(16 * workgroup).min(GROUP * groups.next_multiple_of(workgroup / 4));
                let call = self.call("mat_vec_staged").flag("INTEGER", integer).constant("CHUNK", chunk);
                self.with_teams(call, workgroup, lanes, team)
            }
            Variant::Tiled { workgroup: [tile_rows, tile_tokens], invocation: [rows, tokens], integer } => {
                let call = (self.call("mat_tiled").flag("INTEGER", integer))
                    .constant("TILE_ROWS", tile_rows)
                    .constant("TILE_TOKENS", tile_tokens)
                    .constant("ROWS", rows)
                    .constant("TOKENS", tokens);
                (call, tile_rows)
            }
            Variant::Cooperative { workgroup: [tile_rows, tile_tokens] } => {
                // Subgroups work in pairs, each of which needs a matrix of tokens to itself. Small workgroups give
                // each subgroup more matrices for what it loads.
                let most = 2 * (tile_tokens / self.matrix_side()).min(4) * capabilities.narrowest;
                let workgroup = (2 * tile_rows.min(tile_tokens.max(64))).min(most);
                let call = (self.with_matrices(self.call("mat_cooperative")))
                    .constant("WORKGROUP", workgroup)
                    .constant("NARROWEST", capabilities.narrowest)
                    .constant("WIDEST", capabilities.widest)
                    .constant("TILE_ROWS", tile_rows)
                    .constant("TILE_TOKENS", tile_tokens);
                (call, tile_rows)
            }
            Variant::Attention | Variant::CooperativeAttention => unreachable!("{variant} is no product"),
        };
        (call.variant(variant), tile_rows)
    }

    /// Adds what shaders/parts/teams.wgsl reads.
    fn with_teams(
        &self,
        call: Call,
        workgroup: usize,
        lanes: usize,
        [rows, tokens]: [usize; 2],
    ) -> (Call, usize) {
        let call = (call.constant("WORKGROUP", workgroup))
            .constant("LANES", lanes)
            .constant("SHUFFLED", lanes.min(self.tuning.capabilities.narrowest))
            .constant("ROWS", rows)
            .constant("TOKENS", tokens);
        (call, workgroup / lanes * rows)
    }
}

/// How many invocations share a row of so many `pieces`: the most that leaves few of them idle.
fn busy_lanes(mut lanes: usize, pieces: usize) -> usize {
    while lanes > 1 && 2 * pieces.next_multiple_of(lanes) > 3 * pieces {
        lanes /= 2;
    }
    lanes
}
