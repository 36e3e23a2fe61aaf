//! Adding ops to a graph. Shapes were checked against the files, so a mismatch here is a bug.

use super::{
    Activation, Attention, Cache, CacheId, Graph, Heads, MatMul, Matrix, Node, Norm, Op, Rotation,
    RotationId, Rows, Shape, ValueId, Vector,
};

impl Graph {
    pub(super) fn new_value(&mut self, rows: Rows, width: usize) -> ValueId {
        self.shapes.push(Shape { rows, width });
        ValueId(self.shapes.len() - 1)
    }

    fn push(&mut self, op: Op, rows: Rows, width: usize) -> ValueId {
        let output = self.new_value(rows, width);
        self.nodes.push(Node { op, output, layer: self.layer });
        output
    }

    /// Adds an op whose inputs and output all have one shape.
    fn push_same_shape(&mut self, op: Op) -> ValueId {
        let inputs = op.inputs();
        let shape = self.shape(inputs[0]);
        assert!(inputs.iter().all(|&input| self.shape(input) == shape));
        self.push(op, shape.rows, shape.width)
    }

    fn heads(&self, input: ValueId, size: usize) -> Heads {
        assert!(self.width(input).is_multiple_of(size));
        Heads { input, count: self.width(input) / size, size, start: 0, rotation: None }
    }

    #[cfg(test)]
    pub fn input(&mut self, width: usize) -> ValueId {
        let value = self.new_value(Rows::Tokens, width);
        self.inputs.push(value);
        value
    }

    pub fn gather(&mut self, table: Matrix) -> ValueId {
        let width = table.columns;
        self.push(Op::Gather { table }, Rows::Tokens, width)
    }

    pub fn select_outputs(&mut self, input: ValueId) -> ValueId {
        self.push(Op::SelectOutputs { input }, Rows::Outputs, self.width(input))
    }

    pub fn mat_mul(&mut self, input: ValueId, weight: Matrix, bias: Option<Vector>) -> ValueId {
        assert_eq!(self.width(input), weight.columns);
        let width = weight.rows;
        let product = MatMul { input, weights: vec![weight], bias, norm: None, glu: None, residual: None };
        self.push(Op::MatMul(product), self.shape(input).rows, width)
    }

    #[cfg(test)]
    pub fn slice(&mut self, input: ValueId, start: usize, width: usize) -> ValueId {
        assert!(start + width <= self.width(input));
        self.push(Op::Slice { input, start }, self.shape(input).rows, width)
    }

    pub fn rms_norm(&mut self, input: ValueId, norm: Norm) -> ValueId {
        assert!(self.width(input).is_multiple_of(norm.weight.len()));
        self.push_same_shape(Op::RmsNorm { input, norm })
    }

    pub fn add(&mut self, left: ValueId, right: ValueId) -> ValueId {
        self.push_same_shape(Op::Add { left, right })
    }

    pub fn glu(&mut self, gate: ValueId, up: ValueId, activation: Activation) -> ValueId {
        self.push_same_shape(Op::Glu { gate, up, activation })
    }

    pub fn rope(&mut self, input: ValueId, head_size: usize, rotation: &Rotation) -> ValueId {
        assert!(2 * rotation.frequencies.len() <= head_size);
        let rotation = Some(RotationId(intern(&mut self.rotations, rotation)));
        self.push_same_shape(Op::Rope(Heads { rotation, ..self.heads(input, head_size) }))
    }

    /// Makes a cache and writes the batch's keys and values to it.
    pub fn kv_write(
        &mut self,
        key: ValueId,
        value: ValueId,
        head_size: usize,
        window: Option<usize>,
    ) -> CacheId {
        assert_eq!(self.shape(key), self.shape(value));
        let (key, value) = (self.heads(key, head_size), self.heads(value, head_size));
        let cache = CacheId(self.caches.len());
        self.caches.push(Cache { heads: key.count, head_size, group: intern(&mut self.windows, &window) });
        self.push(Op::KvWrite { key, value, cache }, Rows::Tokens, 0);
        cache
    }

    pub fn attention(&mut self, query: ValueId, cache: CacheId, scale: f32) -> ValueId {
        let query = self.heads(query, self.cache(cache).head_size);
        assert!(query.count.is_multiple_of(self.cache(cache).heads));
        self.push_same_shape(Op::Attention(Attention { query, cache, scale }))
    }

    pub fn top_k(&mut self, input: ValueId, k: usize) -> ValueId {
        assert!(k <= self.width(input));
        self.push(Op::TopK { input, k }, self.shape(input).rows, 1 + 2 * k)
    }
}

fn intern<T: PartialEq + Clone>(known: &mut Vec<T>, item: &T) -> usize {
    known.iter().position(|other| other == item).unwrap_or_else(|| {
        known.push(item.clone());
        known.len() - 1
    })
}
