//! The part of a graph that a batch runs.

use super::{Graph, ValueId};

#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Subgraph {
    /// In the order that they run.
    pub nodes: Vec<usize>,
    /// The values to give back.
    pub read: Vec<ValueId>,
    /// Whether it goes on with the batch of the one before, as when a graph is traced. It then takes no inputs.
    pub continues: bool,
}

impl Subgraph {
    /// Some of the nodes, after all those before them have run.
    pub fn traced(nodes: std::ops::Range<usize>, read: Vec<ValueId>) -> Self {
        Self { continues: nodes.start > 0, nodes: nodes.collect(), read }
    }
}

impl Graph {
    /// Every node, and every output.
    pub fn whole(&self) -> Subgraph {
        Subgraph::traced(0..self.nodes.len(), self.outputs.clone())
    }

    /// Only what it takes to give these values, and to keep the caches and states up to date.
    pub fn subgraph(&self, read: Vec<ValueId>) -> Subgraph {
        let needed = self.needed_for(&read);
        let nodes = (0..self.nodes.len()).filter(|&index| needed[self.nodes[index].output.0]).collect();
        Subgraph { nodes, read, continues: false }
    }

    /// For each value, whether one of `wanted` or an op with an effect depends on it.
    pub(super) fn needed_for(&self, wanted: &[ValueId]) -> Vec<bool> {
        let mut needed = vec![false; self.shapes.len()];
        wanted.iter().for_each(|value| needed[value.0] = true);
        for node in self.nodes.iter().rev() {
            if node.op.has_effect() || needed[node.output.0] {
                needed[node.output.0] = true;
                node.op.inputs().into_iter().for_each(|value| needed[value.0] = true);
            }
        }
        needed
    }
}
