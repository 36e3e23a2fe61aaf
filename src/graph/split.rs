//! Cutting a graph into stages.

use super::{Graph, ValueId};

impl Graph {
    /// The layers before `layer` and those from it on. The outputs of the first are the inputs of the second.
    pub fn split(mut self, layer: usize) -> (Self, Self) {
        let mut second = self.clone();
        second.nodes = self.nodes.split_off(self.nodes.partition_point(|node| node.layer < layer));
        let read: Vec<ValueId> = second.nodes.iter().flat_map(|node| node.op.inputs()).collect();
        let known = self.inputs.iter().copied().chain(self.nodes.iter().map(|node| node.output));
        second.inputs = known.filter(|value| read.contains(value) || self.outputs.contains(value)).collect();
        self.outputs.clone_from(&second.inputs);
        (self, second)
    }
}
