//! Rewrites a graph into fewer, larger ops that compute the same values.

use std::collections::HashMap;

use super::{Attention, ChooseKeys, Graph, Heads, KvSource, MatMul, Node, Op, ValueId, Vector};

impl Graph {
    pub fn fused(mut self) -> Self {
        self.rewrite(gate_and_up);
        self.rewrite(activation_into_product);
        self.stack_products();
        self.rewrite(norm_into_product);
        self.rewrite(residual_into_producer);
        self.rewrite(steps_into_heads);
        self
    }

    /// Replaces each op for which `rule` gives another, then drops what that left unused.
    fn rewrite(&mut self, rule: fn(&Producers<'_>, &Op) -> Option<Op>) {
        let producers = Producers::new(self);
        let replacements: Vec<_> = self.nodes.iter().map(|node| rule(&producers, &node.op)).collect();
        for (node, replacement) in self.nodes.iter_mut().zip(replacements) {
            if let Some(op) = replacement {
                node.op = op;
            }
        }
        let needed = self.needed_for(&self.outputs);
        self.nodes.retain(|node| needed[node.output.0]);
    }

    /// Turns products of one input, such as Q, K and V, into one product and slices of it.
    fn stack_products(&mut self) {
        // A GPU would take an adapter's F16 as a reason to multiply all of a stack in floats.
        let kin = |product: &MatMul| (product.input, product.weights[0].is_adapter);
        let mut siblings: HashMap<_, Vec<MatMul>> = HashMap::new();
        for product in self.nodes.iter().filter_map(|node| stackable(&node.op)) {
            siblings.entry(kin(product)).or_default().push(product.clone());
        }
        let mut stacks: HashMap<_, (ValueId, usize)> = HashMap::new();
        for mut node in std::mem::take(&mut self.nodes) {
            if let Some(key @ (input, _)) = stackable(&node.op).map(kin)
                && siblings[&key].len() > 1
            {
                let (stacked, start) = stacks.entry(key).or_insert_with(|| {
                    let product = stack(&siblings[&key].iter().collect::<Vec<_>>());
                    let width = product.stacked_rows();
                    let output = self.new_value(self.shape(input).rows, width);
                    self.nodes.push(Node { op: Op::MatMul(product), output, layer: node.layer });
                    (output, 0)
                });
                node.op = Op::Slice { input: *stacked, start: *start };
                *start += self.width(node.output);
            }
            self.nodes.push(node);
        }
    }
}

/// The op behind each value, and how often each is read.
struct Producers<'a> {
    ops: Vec<Option<&'a Op>>,
    readers: Vec<usize>,
}

impl<'a> Producers<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut this = Self { ops: vec![None; graph.shapes.len()], readers: vec![0; graph.shapes.len()] };
        for node in &graph.nodes {
            this.ops[node.output.0] = Some(&node.op);
        }
        for value in graph.nodes.iter().flat_map(|node| node.op.inputs()).chain(graph.outputs.iter().copied())
        {
            this.readers[value.0] += 1;
        }
        this
    }

    /// For an op that is cheap enough to repeat in each reader.
    fn of(&self, value: ValueId) -> Option<&'a Op> {
        self.ops[value.0]
    }

    /// For an op that must not run twice.
    fn of_read_once(&self, value: ValueId) -> Option<&'a Op> {
        self.of(value).filter(|_| self.readers[value.0] == 1)
    }
}

fn plain_product(op: &Op) -> Option<&MatMul> {
    match op {
        Op::MatMul(product @ MatMul { glu: None, activation: None, residual: None, .. }) => Some(product),
        _ => None,
    }
}

fn stackable(op: &Op) -> Option<&MatMul> {
    plain_product(op).filter(|product| product.experts.is_none())
}

fn stack(products: &[&MatMul]) -> MatMul {
    let bias_or_zeros = |product: &&MatMul| match &product.bias {
        Some(bias) => bias.to_vec(),
        None => vec![0.0; product.weights[0].rows],
    };
    let any_bias = products.iter().any(|product| product.bias.is_some());
    MatMul {
        weights: products.iter().flat_map(|product| product.weights.clone()).collect(),
        bias: any_bias.then(|| products.iter().flat_map(bias_or_zeros).collect::<Vector>()),
        ..products[0].clone()
    }
}

fn gate_and_up(producers: &Producers<'_>, op: &Op) -> Option<Op> {
    let &Op::Glu { gate, up, activation } = op else { return None };
    let gate = plain_product(producers.of_read_once(gate)?)?;
    let up = plain_product(producers.of_read_once(up)?)?;
    let kind = |product: &MatMul| {
        (product.input, product.experts, product.weights[0].format, product.weights[0].rows)
    };
    (kind(gate) == kind(up)).then(|| Op::MatMul(MatMul { glu: Some(activation), ..stack(&[gate, up]) }))
}

fn activation_into_product(producers: &Producers<'_>, op: &Op) -> Option<Op> {
    let &Op::Unary { input, function } = op else { return None };
    let product = stackable(producers.of_read_once(input)?)?;
    Some(Op::MatMul(MatMul { activation: Some(function.activation()?), ..product.clone() }))
}

fn norm_into_product(producers: &Producers<'_>, op: &Op) -> Option<Op> {
    let Op::MatMul(product) = op else { return None };
    let Op::RmsNorm { input, norm, run: None, residual: None } = producers.of(product.input)? else {
        return None;
    };
    (norm.weight.len() == product.weights[0].columns)
        .then(|| Op::MatMul(MatMul { input: *input, norm: Some(norm.clone()), ..product.clone() }))
}

fn residual_into_producer(producers: &Producers<'_>, op: &Op) -> Option<Op> {
    let &Op::Add { left, right } = op else { return None };
    [(right, left), (left, right)].into_iter().find_map(|(result, residual)| {
        let residual = Some(residual);
        match producers.of_read_once(result)? {
            Op::RmsNorm { input, norm, run, .. } => {
                Some(Op::RmsNorm { input: *input, norm: norm.clone(), run: *run, residual })
            }
            op => Some(Op::MatMul(MatMul { residual, ..stackable(op)?.clone() })),
        }
    })
}

/// Lets attention and the cache write do the slicing, normalizing and rotating of their operands.
fn steps_into_heads(producers: &Producers<'_>, op: &Op) -> Option<Op> {
    let fold = |heads: &Heads| {
        let mut heads = heads.clone();
        if let Some(Op::Rope(rotated)) = producers.of(heads.input)
            && heads.rotation.is_none()
            && rotated.size == heads.size
        {
            heads = rotated.clone();
        }
        if let Some(Op::RmsNorm { input, norm, run: None, residual: None }) = producers.of(heads.input)
            && norm.weight.len() == heads.size
        {
            heads = Heads { input: *input, norm: Some(norm.clone()), ..heads };
        }
        while let Some(&Op::Slice { input, start }) = producers.of(heads.input) {
            heads = Heads { input, start: heads.start + start, ..heads };
        }
        heads
    };
    match op {
        Op::Rope(heads) => Some(Op::Rope(fold(heads))),
        Op::ChooseKeys(op) => Some(Op::ChooseKeys(ChooseKeys { query: fold(&op.query), ..*op })),
        Op::KvWrite { key, value, cache } => {
            Some(Op::KvWrite { key: fold(key), value: fold(value), cache: *cache })
        }
        Op::Attention(attention) => {
            let source = match &attention.source {
                KvSource::Batch { key, value, window } => {
                    KvSource::Batch { key: fold(key), value: fold(value), window: *window }
                }
                cache => cache.clone(),
            };
            Some(Op::Attention(Attention { query: fold(&attention.query), source, ..attention.clone() }))
        }
        _ => None,
    }
}
