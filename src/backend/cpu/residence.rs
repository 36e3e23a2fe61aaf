//! Which weights stay in memory. The others are read from their file whenever a step needs them.

use crate::graph::{Memory, Node, Op, Plan};

/// For each node, whether its weights stay, given the `available` bytes. `None` if the plan cannot run even so.
pub(super) fn choose(plan: &Plan, needed: Memory, available: u64) -> Option<Vec<bool>> {
    let nodes = &plan.graph.nodes;
    if needed.total() <= available {
        return Some(vec![true; nodes.len()]);
    }
    let size = |node: &Node| node.op.multiplied().iter().map(|matrix| matrix.size()).sum::<u64>();
    let one_at_a_time = Memory { weights: nodes.iter().map(size).max().unwrap_or(0), ..needed };
    // The rest is for the file's pages, which the system caches.
    let mut left = available.checked_sub(one_at_a_time.total())? / 4 * 3;
    // A step reads only a few of the experts, so they give way first.
    let has_experts = |node: &Node| matches!(&node.op, Op::MatMul(product) if product.experts.is_some());
    let mut stays = vec![false; nodes.len()];
    for experts in [false, true] {
        for (node, stays) in nodes.iter().zip(&mut stays).filter(|(node, _)| has_experts(node) == experts) {
            *stays = size(node) <= left;
            left -= if *stays { size(node) } else { 0 };
        }
    }
    Some(stays)
}
