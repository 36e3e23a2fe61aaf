//! Cutting a graph into stages.

use super::{Graph, Op, ValueId};

impl Graph {
    /// The layers before `layer` and those from it on. The outputs of the first are the inputs of the second.
    ///
    /// The cut moves earlier where a later layer would otherwise be parted from a cache that it shares.
    pub fn split(mut self, mut layer: usize) -> (Self, Self) {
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
        let mut second = self.clone();
        second.nodes = self.nodes.split_off(self.nodes.partition_point(|node| node.layer < layer));
        let read: Vec<ValueId> = second.nodes.iter().flat_map(|node| node.op.inputs()).collect();
        let known = self.inputs.iter().copied().chain(self.nodes.iter().map(|node| node.output));
        second.inputs = known.filter(|value| read.contains(value) || self.outputs.contains(value)).collect();
        self.outputs.clone_from(&second.inputs);
        (self, second)
    }
}
