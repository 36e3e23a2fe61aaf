//! The least memory traffic that an op needs, to judge its time against bandwidth.

use super::{Attention, Batch, Graph, KvSource, Node, Op, Span, ValueId};

impl Graph {
    /// The weights, cache and activations that a node reads or writes for a batch, each counted once.
    pub fn bytes_touched(&self, node: &Node, batch: &Batch) -> u64 {
        let rows = |value: ValueId| batch.count(self.shape(value).rows) as u64;
        let mut values = node.op.inputs();
        // Queries, keys and values are often parts of one value.
        values.dedup();
        values.push(node.output);
        let activations: u64 =
            values.into_iter().map(|value| 4 * rows(value) * self.width(value) as u64).sum();
        let positions = |cache, count: usize| count as u64 * self.cache(cache).position_bytes();
        let lasting = match &node.op {
            Op::Gather(op) => rows(node.output) * op.table.format.row_bytes(op.width()) as u64,
            Op::MatMul(_) => self.weights_read(node, rows(node.output)),
            Op::KvWrite { cache, .. } => positions(*cache, batch.tokens.len()),
            Op::Attention(op @ Attention { source: KvSource::Cache(cache), .. }) => {
                let seen = |span: &Span| span.end() - Span::visible(span.start, self.window(op)).start;
                positions(*cache, batch.spans.iter().map(seen).sum())
            }
            op => op.state().map_or(0, |state| 8 * (batch.spans.len() * self.states[state.0]) as u64),
        };
        activations + lasting
    }

    /// By a product with so many rows, each of which may choose another expert.
    pub(super) fn weights_read(&self, node: &Node, rows: u64) -> u64 {
        let Op::MatMul(product) = &node.op else { return 0 };
        let experts = product.expert_count() as u64;
        product.weights.iter().map(|matrix| matrix.size() * rows.min(experts) / experts).sum()
    }
}
