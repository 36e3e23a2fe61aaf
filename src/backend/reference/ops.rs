//! Each op, written plainly, with sums in f64.

use half::f16;

use super::Caches;
use crate::Result;
use crate::graph::{Activation, Attention, Batch, Graph, Heads, MatMul, Node, Norm, Op, Span, ValueId};

pub(super) struct Operands<'a> {
    pub graph: &'a Graph,
    pub batch: &'a Batch,
    pub values: &'a [Vec<f32>],
}

impl Operands<'_> {
    pub fn evaluate(&self, node: &Node, caches: &mut Caches) -> Result<Vec<f32>> {
        let width = self.graph.width(node.output);
        Ok(match &node.op {
            Op::Gather { table } => {
                let mut rows = vec![0.0; self.batch.tokens.len() * width];
                table.gather(&self.batch.tokens, &mut rows)?;
                rows
            }
            Op::SelectOutputs { input } => {
                self.batch.outputs.iter().flat_map(|&row| self.row(*input, row as usize)).copied().collect()
            }
            Op::MatMul(product) => self.mat_mul(product)?,
            Op::Slice { input, start } => {
                self.rows(*input).flat_map(|row| &row[*start..][..width]).copied().collect()
            }
            Op::RmsNorm { input, norm } => rms_norm(&self.values[input.0], norm),
            Op::Add { left, right } => add(&self.values[left.0], &self.values[right.0]),
            Op::Glu { gate, up, activation } => glu(&self.values[gate.0], &self.values[up.0], *activation),
            Op::Rope(heads) => self.heads(heads).concat(),
            Op::KvWrite { key, value, cache } => {
                let rows = self.heads(key).into_iter().zip(self.heads(value));
                for ((span, position), (key, value)) in self.batch.positions().zip(rows) {
                    let stored = [key, value].map(|row| row.into_iter().map(f16::from_f32).collect());
                    caches.insert((*cache, span.slot(self.graph.cache(*cache).group, position)), stored);
                }
                vec![]
            }
            Op::Attention(attention) => self.attention(attention, caches),
            Op::TopK { input, k } => self.rows(*input).flat_map(|row| top_k(row, *k)).collect(),
        })
    }

    fn rows(&self, value: ValueId) -> impl Iterator<Item = &[f32]> {
        self.values[value.0].chunks(self.graph.width(value))
    }

    fn row(&self, value: ValueId, row: usize) -> &[f32] {
        let width = self.graph.width(value);
        &self.values[value.0][row * width..][..width]
    }

    fn mat_mul(&self, product: &MatMul) -> Result<Vec<f32>> {
        let normalize = |row: &[f32]| product.norm.as_ref().map_or(row.to_vec(), |norm| rms_norm(row, norm));
        let inputs: Vec<_> = self.rows(product.input).map(normalize).collect();
        let mut results = vec![vec![]; inputs.len()];
        let mut weights = vec![0.0; self.graph.width(product.input)];
        for matrix in product.weights.iter().filter(|_| !inputs.is_empty()) {
            for row in 0..matrix.rows {
                matrix.decode_row(row, &mut weights)?;
                for (input, result) in inputs.iter().zip(&mut results) {
                    result.push(dot(input, &weights) as f32);
                }
            }
        }
        for (row, result) in results.iter_mut().enumerate() {
            if let Some(bias) = &product.bias {
                *result = add(result, bias);
            }
            if let Some(activation) = product.glu {
                let (gate, up) = result.split_at(result.len() / 2);
                *result = glu(gate, up, activation);
            }
            if let Some(residual) = product.residual {
                *result = add(result, self.row(residual, row));
            }
        }
        Ok(results.concat())
    }

    /// Each token's heads, end to end.
    fn heads(&self, heads: &Heads) -> Vec<Vec<f32>> {
        let read = |(row, (_, position)): (&[f32], _)| {
            let mut row = row[heads.start..][..heads.count * heads.size].to_vec();
            if let Some(rotation) = heads.rotation.map(|id| &self.graph.rotations[id.0]) {
                for head in row.chunks_mut(heads.size) {
                    for (pair, [cos, sin]) in rotation.angles(position).enumerate() {
                        let (a, b) = rotation.members(pair);
                        (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
                    }
                }
            }
            row
        };
        self.rows(heads.input).zip(self.batch.positions()).map(read).collect()
    }

    fn attention(&self, attention: &Attention, caches: &Caches) -> Vec<f32> {
        let cache = self.graph.cache(attention.cache);
        let size = cache.head_size;
        let mut result = vec![];
        for (queries, (span, position)) in self.heads(&attention.query).iter().zip(self.batch.positions()) {
            let seen: Vec<_> = Span::visible(position, self.graph.window(attention.cache))
                .map(|earlier| &caches[&(attention.cache, span.slot(cache.group, earlier))])
                .collect();
            for (head, query) in queries.chunks(size).enumerate() {
                let start = head / (attention.query.count / cache.heads) * size;
                let score = |[key, _]: &&[Vec<f16>; 2]| {
                    dot(query, &key[start..][..size]) * f64::from(attention.scale)
                };
                let scores: Vec<f64> = seen.iter().map(score).collect();
                let normalizer = log_sum_exp(&scores);
                let weights: Vec<f64> = scores.iter().map(|score| (score - normalizer).exp()).collect();
                result.extend((start..start + size).map(|column| {
                    let terms = seen
                        .iter()
                        .zip(&weights)
                        .map(|([_, value], weight)| weight * f64::from(value[column]));
                    terms.sum::<f64>() as f32
                }));
            }
        }
        result
    }
}

fn dot<T: Copy + Into<f64>>(left: &[f32], right: &[T]) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * right.into()).sum()
}

fn add(left: &[f32], right: &[f32]) -> Vec<f32> {
    left.iter().zip(right).map(|(left, right)| left + right).collect()
}

fn rms_norm(values: &[f32], norm: &Norm) -> Vec<f32> {
    let mut result = vec![];
    for run in values.chunks(norm.weight.len()) {
        let root = (dot(run, run) / run.len() as f64 + f64::from(norm.epsilon)).sqrt();
        result.extend(
            run.iter().zip(&*norm.weight).map(|(&value, weight)| (f64::from(value) / root) as f32 * weight),
        );
    }
    result
}

fn glu(gate: &[f32], up: &[f32], activation: Activation) -> Vec<f32> {
    let combine = |gate: f64, up: f64| match activation {
        Activation::Silu => gate / (1.0 + (-gate).exp()) * up,
    };
    gate.iter().zip(up).map(|(&gate, &up)| combine(gate.into(), up.into()) as f32).collect()
}

fn log_sum_exp(values: &[f64]) -> f64 {
    let largest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    largest + values.iter().map(|value| (value - largest).exp()).sum::<f64>().ln()
}

fn top_k(row: &[f32], k: usize) -> Vec<f32> {
    if row.iter().any(|value| !value.is_finite()) {
        return vec![f32::NAN; 1 + 2 * k];
    }
    let mut order: Vec<usize> = (0..row.len()).collect();
    order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
    let mut result = vec![log_sum_exp(&row.iter().map(|&value| value.into()).collect::<Vec<_>>()) as f32];
    result.extend(order[..k].iter().map(|&index| row[index]));
    result.extend(order[..k].iter().map(|&index| index as f32));
    result
}
