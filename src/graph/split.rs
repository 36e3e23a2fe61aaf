//! Cutting a graph into stages.

use std::ops::Range;

use super::{Attention, Graph, KvSource, Op, ValueId};

impl Graph {
    /// The layers before `layer` and those from it on. The outputs of the first are the inputs of the second.
    pub fn split(self, layer: usize) -> (Self, Self) {
        let layer = self.cut_before(layer);
        let count = self.nodes.partition_point(|node| node.layer < layer);
        self.split_after(count)
    }

    /// A stage of some layers, where the output head counts as the one after the last. Its inputs are the outputs
    /// of the stage before it.
    pub fn layers(mut self, layers: Range<usize>) -> Self {
        if layers.end < self.layer_range().end {
            self = self.split(layers.end).0;
        }
        if layers.start > 0 { self.split(layers.start).1 } else { self }
    }

    pub fn layer_range(&self) -> Range<usize> {
        self.nodes.first().map_or(0, |node| node.layer)..self.nodes.last().map_or(0, |node| node.layer + 1)
    }

    /// Where a cut before `layer` falls: earlier, if a later layer would be parted from a cache that it shares.
    pub fn cut_before(&self, mut layer: usize) -> usize {
        let mut readers = vec![0; self.caches.len()];
        for node in self.nodes.iter().rev() {
            match &node.op {
                Op::Attention(Attention { source: KvSource::Cache(cache), .. }) => {
                    readers[cache.0] = readers[cache.0].max(node.layer)
                }
                Op::KvWrite { cache, .. } if readers[cache.0] >= layer => layer = layer.min(node.layer),
                _ => {}
            }
        }
        layer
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
