//! Experts whose weights stay in the host's memory, while a GPU runs the rest of their layers.

use std::ops::Range;

use super::{Batch, Graph, MatMul, Op, Plan, Rows, ValueId};

/// The nodes of one layer that have a row for each choice, and the sum of those rows.
#[derive(Clone)]
pub(crate) struct ExpertBlock {
    pub nodes: Range<usize>,
    /// What it reads of the nodes before it.
    pub inputs: Vec<ValueId>,
    pub output: ValueId,
}

/// The part of a plan whose weights its device does not hold.
#[derive(Clone, Default)]
pub(crate) struct Hosted {
    pub blocks: Vec<ExpertBlock>,
    /// From so many tokens on, a step copies the weights to the device, and runs the blocks there.
    pub streams_from: Option<usize>,
}

impl Hosted {
    pub fn block_of(&self, node: usize) -> Option<&ExpertBlock> {
        self.blocks.iter().find(|block| block.nodes.contains(&node))
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().flat_map(|block| block.nodes.clone())
    }

    /// The two devices round differently, so an invariant batch always takes the same one.
    pub fn streams(&self, batch: &Batch) -> bool {
        !batch.invariant && self.streams_from.is_some_and(|least| batch.tokens.len() >= least)
    }

    pub fn runs_on_host(&self, node: usize, batch: &Batch) -> bool {
        !self.streams(batch) && self.block_of(node).is_some()
    }
}

impl Graph {
    /// Those of the first so many layers.
    pub fn expert_blocks(&self, layers: usize) -> Vec<ExpertBlock> {
        let block = |last: usize| {
            let is_before =
                |index: &usize| !matches!(self.shape(self.nodes[*index].output).rows, Rows::Choices(_));
            let nodes = (0..last).rfind(is_before).map_or(0, |before| before + 1)..last + 1;
            let own = &self.nodes[nodes.clone()];
            let mut inputs = vec![];
            for value in own.iter().flat_map(|node| node.op.inputs()) {
                if !inputs.contains(&value) && own.iter().all(|node| node.output != value) {
                    inputs.push(value);
                }
            }
            ExpertBlock { nodes, inputs, output: self.nodes[last].output }
        };
        let nodes = self.nodes.iter().enumerate().filter(|(_, node)| node.layer < layers);
        nodes
            .filter(|(_, node)| matches!(node.op, Op::ExpertCombine { .. }))
            .map(|(last, _)| block(last))
            .collect()
    }
}

impl Plan {
    /// Each with its node.
    pub fn hosted_products(&self) -> impl Iterator<Item = (usize, &MatMul)> {
        self.hosted.nodes().filter_map(|node| match &self.graph.nodes[node].op {
            Op::MatMul(product) => Some((node, product)),
            _ => None,
        })
    }

    /// The hosted blocks end to end. A subgraph runs one of them, and leaves the others' inputs empty, so all share the
    /// same few buffers.
    pub fn for_host(&self) -> Self {
        let mut graph = Graph { shapes: self.graph.shapes.clone(), ..Graph::default() };
        let mut births = vec![];
        for block in &self.hosted.blocks {
            for &value in &block.inputs {
                // Layers share their adapters' scales, which keep one buffer.
                if births.iter().all(|&(_, born)| born != value) {
                    births.push((graph.nodes.len(), value));
                }
            }
            graph.inputs.extend(&block.inputs);
            for node in &self.graph.nodes[block.nodes.clone()] {
                births.push((graph.nodes.len(), node.output));
                graph.nodes.push(node.clone());
            }
        }
        Self::with_births(graph, self.capacity, births)
    }
}
