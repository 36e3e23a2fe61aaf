//! Cutting a graph into stages.

use super::{Graph, Node, Op, Rows, ValueId};

impl Graph {
    /// The layers before `layer` and those from it on. The outputs of the first are the inputs of the second.
    ///
    /// The cut moves earlier where a later layer would otherwise be parted from a cache that it shares.
    pub fn split(self, mut layer: usize) -> (Self, Self) {
        let mut readers = vec![0; self.caches.len()];
        for node in self.nodes.iter().rev() {
            match &node.op {
                Op::Attention(attention) => {
                    readers[attention.cache.0] = readers[attention.cache.0].max(node.layer)
                }
                Op::KvWrite { cache, .. } if readers[cache.0] >= layer => layer = layer.min(node.layer),
                _ => {}
            }
        }
        let count = self.nodes.partition_point(|node| node.layer < layer);
        self.split_after(count)
    }

    /// Stages that take turns, each with whether it is a layer's experts.
    pub fn split_around_experts(mut self) -> Vec<(bool, Self)> {
        let mut stages = vec![];
        loop {
            let is_expert = |node: &Node| {
                matches!(node.op, Op::ExpertCombine { .. })
                    || matches!(self.shape(node.output).rows, Rows::Choices(_))
            };
            let has_experts = self.nodes.first().is_some_and(is_expert);
            let Some(count) = self.nodes.iter().position(|node| is_expert(node) != has_experts) else {
                stages.push((has_experts, self));
                return stages;
            };
            let first;
            (first, self) = self.split_after(count);
            stages.push((has_experts, first));
        }
    }

    fn split_after(mut self, nodes: usize) -> (Self, Self) {
        let mut second = self.clone();
        second.nodes = self.nodes.split_off(nodes);
        let read: Vec<ValueId> = second.nodes.iter().flat_map(|node| node.op.inputs()).collect();
        let known = self.inputs.iter().copied().chain(self.nodes.iter().map(|node| node.output));
        second.inputs = known.filter(|value| read.contains(value) || self.outputs.contains(value)).collect();
        self.outputs.clone_from(&second.inputs);
        (self, second)
    }
}
