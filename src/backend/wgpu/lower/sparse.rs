//! Choosing the blocks that sparse attention attends to.

use super::{Call, Lowering};
use crate::backend::wgpu::dispatch::Launch;
use crate::backend::wgpu::step::Sizes;
use crate::graph::{ChooseKeys, Op, Plan, Sparse, ValueId};

/// Of the scores that are held at once, unless one token has more.
const MOST_SCORES: usize = 1 << 22;

/// The most blocks of a token, and how many tokens are scored together.
fn rounds(plan: &Plan, op: &ChooseKeys) -> (usize, usize) {
    let blocks = (plan.capacity.context / op.block).max(1);
    (blocks, (MOST_SCORES / blocks).clamp(1, plan.capacity.tokens))
}

pub(super) fn score_bytes(plan: &Plan) -> u64 {
    let all = plan.graph.nodes.iter().filter_map(|node| match &node.op {
        Op::ChooseKeys(op) => Some(rounds(plan, op)),
        _ => None,
    });
    all.map(|(blocks, rows)| 4 * (blocks * rows) as u64).max().unwrap_or(0)
}

impl Lowering<'_> {
    pub(super) fn choose_keys(&mut self, op: &ChooseKeys, output: ValueId) {
        let cache = self.graph.cache(op.cache);
        let (block, count) = (op.block, self.graph.width(output));
        let (most_blocks, rows) = rounds(self.plan, op);
        for first_row in (0..self.plan.capacity.tokens).step_by(rows) {
            let with_sizes = |call: Call| {
                (call.count("block", block).count("count", count))
                    .count("first_row", first_row)
                    .count("most_blocks", most_blocks)
            };
            let own_rows = move |sizes: &Sizes| sizes.tokens.saturating_sub(first_row).min(rows);
            let call = self.cache_call("block_scores", cache);
            let call = (self.with_heads(call, op.query.size, &[("query", &op.query)], &[]))
                .count("heads", op.query.count)
                .count("group", cache.group)
                .count("cache_heads", 1);
            let call = with_sizes(call)
                .reads("input", self.buffer(op.query.input))
                .reads("keys", &self.caches[&op.cache][0].keys)
                .writes("scores", &self.partials);
            let length = op.query.count * op.query.size;
            self.push(call, move |sizes| {
                let blocks = sizes.longest_sequence / block;
                let launch = Launch::once([blocks.div_ceil(128), own_rows(sizes), 1]);
                Launch { work: (own_rows(sizes) * blocks) as u64 * length as u64, ..launch }
                    .only_if(blocks > count)
            });
            let call = with_sizes(self.call("block_choice"))
                .reads("scores", &self.partials)
                .writes("output", self.buffer(output));
            self.push(call, move |sizes| Launch::once([1, own_rows(sizes), 1]));
        }
    }

    /// Adds what attention.wgsl reads of the choice.
    pub(super) fn with_chosen(&self, call: Call, sparse: Option<Sparse>) -> Call {
        let Some(Sparse { chosen, block }) = sparse else { return call };
        (call.flag("SPARSE", true))
            .constant("BLOCK_SIZE", block)
            .constant("CHOSEN_BLOCKS", self.graph.width(chosen))
            .reads("chosen", self.buffer(chosen))
    }
}
