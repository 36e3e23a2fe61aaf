//! Each op, written plainly, with sums in f64.

use std::f64::consts::{FRAC_2_PI, TAU};

use half::f16;

use rayon::prelude::*;

use super::{Past, Rounding};
use crate::Result;
use crate::graph::{
    Activation, Attention, Batch, Cache, CacheType, ChooseKeys, Graph, Heads, Join, KvSource, MatMul, Node,
    Norm, Op, Route, Rows, SigmoidRouting, Unary, ValueId,
};
use crate::quant::GROUP;

const ROWS_A_READ: usize = 64;

pub(crate) struct Operands<'a> {
    pub graph: &'a Graph,
    pub batch: &'a Batch,
    pub values: &'a [Vec<f32>],
    pub rounding: Rounding,
}

impl Operands<'_> {
    pub fn evaluate(&self, node: &Node, past: &mut Past) -> Result<Vec<f32>> {
        let width = self.graph.width(node.output);
        Ok(match &node.op {
            Op::Gather(op) => {
                let mut rows = vec![0.0; self.batch.tokens.len() * width];
                op.look_up(self.batch, &mut rows)?;
                rows
            }
            Op::Given(given) => given.values(self.batch, self.graph.shape(node.output)),
            Op::SelectOutputs { input } => {
                self.batch.outputs.iter().flat_map(|&row| self.row(*input, row as usize)).copied().collect()
            }
            Op::Pool { input } => {
                let mean = |output: usize, column: usize| {
                    let rows = self.batch.pooled_rows(output);
                    let sum: f64 = rows.clone().map(|row| f64::from(self.row(*input, row)[column])).sum();
                    (sum / rows.len() as f64) as f32
                };
                (0..self.batch.outputs.len() * width).map(|at| mean(at / width, at % width)).collect()
            }
            Op::MatMul(product) => self.mat_mul(product, self.graph.shape(node.output).rows)?,
            Op::Slice { input, start } => {
                self.rows(*input).flat_map(|row| &row[*start..][..width]).copied().collect()
            }
            Op::Join(join) => self.join(join),
            Op::Sum { input, of_runs, factor } => {
                let terms = self.graph.width(*input) / width;
                let sum = |row: &[f32], column: usize| {
                    let at = |term| if *of_runs { column * terms + term } else { term * width + column };
                    factor * (0..terms).map(|term| f64::from(row[at(term)])).sum::<f64>() as f32
                };
                self.rows(*input).flat_map(|row| (0..width).map(|column| sum(row, column))).collect()
            }
            Op::RmsNorm { input, norm, run, residual } => {
                let normed = grouped_rms_norm(&self.values[input.0], norm, run.unwrap_or(norm.weight.len()));
                residual.map_or(normed.clone(), |residual| add(&normed, &self.values[residual.0]))
            }
            Op::LayerNorm { input, norm, bias } => {
                self.rows(*input).flat_map(|row| layer_norm(row, norm, bias.as_deref())).collect()
            }
            Op::Unary { input, function } => {
                let apply = |&value: &f32| match *function {
                    Unary::Scale(factor) => factor * value,
                    Unary::SoftCap(cap) => cap * (f64::from(value) / f64::from(cap)).tanh() as f32,
                    Unary::Tanh => f64::from(value).tanh() as f32,
                    Unary::Clamp(least, most) => value.clamp(least, most),
                    Unary::Gelu => gelu(value.into()) as f32,
                    Unary::GeluErf => gelu_erf(value.into()) as f32,
                    Unary::ReluSquared => value.clamp(0.0, f32::INFINITY).powi(2),
                    Unary::SignedRoot if value == 0.0 => 0.0,
                    Unary::SignedRoot => value.abs().max(1e-6).sqrt() * value.signum(),
                };
                self.values[input.0].iter().map(apply).collect()
            }
            Op::Add { left, right } => add(&self.values[left.0], &self.values[right.0]),
            Op::Glu { gate, up, activation } => self
                .rows(*gate)
                .zip(self.rows(*up))
                .flat_map(|(gate, up)| glu(gate, up, *activation))
                .collect(),
            Op::Rope(heads) => self.heads(heads).concat(),
            Op::KvWrite { key, value, cache } => {
                let rows = self.heads(key).into_iter().zip(self.heads(value));
                for ((span, position), (key, value)) in self.batch.positions().zip(rows) {
                    let Cache { sizes, types, values_in_keys, .. } = self.graph.cache(*cache);
                    let store = |row: Vec<f32>, side: usize| -> Vec<f32> {
                        row.chunks(sizes[side]).flat_map(|head| rounded(head, types[side])).collect()
                    };
                    let key = store(key, 0);
                    let value =
                        if values_in_keys { key[sizes[0] - sizes[1]..].into() } else { store(value, 1) };
                    let stored = [key, value];
                    past.caches
                        .insert((*cache, span.cache_slot(self.graph.cache(*cache).group, position)), stored);
                }
                vec![]
            }
            Op::ChooseKeys(op) => self.choose_keys(op, width, past),
            Op::Attention(attention) => self.attention(attention, past),
            Op::Route(op) => self.rows(op.logits).flat_map(|logits| route(logits, op)).collect(),
            Op::ExpertCombine { input, route } => {
                let choices = self.graph.width(*route) / 2;
                let combine = |(token, route): (usize, &[f32])| {
                    let column = |column: usize| {
                        (0..choices).map(move |choice| self.row(*input, token * choices + choice)[column])
                    };
                    (0..width)
                        .map(|index| dot(&route[choices..], &column(index).collect::<Vec<_>>()) as f32)
                        .collect::<Vec<_>>()
                };
                self.rows(*route).enumerate().flat_map(combine).collect()
            }
            Op::CausalConv(op) => self.causal_conv(op, past),
            Op::GatedDelta(op) => self.gated_delta(op, past),
            Op::StateSpace(op) => self.state_space(op, past),
            Op::TopK { input, k } => self.rows(*input).flat_map(|row| top_k(row, *k)).collect(),
        })
    }

    pub(super) fn rows(&self, value: ValueId) -> impl Iterator<Item = &[f32]> {
        self.values[value.0].chunks(self.graph.width(value))
    }

    pub(super) fn row(&self, value: ValueId, row: usize) -> &[f32] {
        let width = self.graph.width(value);
        &self.values[value.0][row * width..][..width]
    }

    fn join(&self, join: &Join) -> Vec<f32> {
        let tokens = self.batch.tokens.len();
        let mut result = vec![];
        for (token, round) in
            (0..tokens * join.rounds).map(|index| (index / join.rounds, index % join.rounds))
        {
            for part in &join.parts {
                let all = &self.values[part.input.0];
                result.extend(
                    &all[token * (all.len() / tokens) + part.start + round * part.step..][..part.length],
                );
            }
        }
        result
    }

    fn mat_mul(&self, product: &MatMul, rows: Rows) -> Result<Vec<f32>> {
        let normalize = |row: &[f32]| product.norm.as_ref().map_or(row.to_vec(), |norm| rms_norm(row, norm));
        let inputs: Vec<_> = self.rows(product.input).map(normalize).collect();
        let count = self.batch.count(rows);
        let choices = rows.per_token();
        let expert_of = |row: usize| {
            product
                .experts
                .map_or(0, |experts| self.row(experts.route, row / choices)[row % choices] as usize)
        };
        let mut results = vec![vec![]; count];
        for expert in 0..product.expert_count() {
            let served: Vec<usize> = (0..count).filter(|&row| expert_of(row) == expert).collect();
            let mut bias_start = 0;
            for matrix in product.weights.iter().filter(|_| !served.is_empty()) {
                let input_of = |row: &usize| &inputs[row / (count / inputs.len())];
                let inputs: Vec<_> =
                    served.iter().map(|row| self.rounding.inputs(input_of(row), matrix.format)).collect();
                let column = |(index, stored): (usize, &[u8])| {
                    let mut weights = vec![0.0; matrix.columns];
                    matrix.format.decode(stored, &mut weights);
                    self.rounding.weights(&mut weights, matrix.format);
                    let bias = product.bias.as_ref().map_or(0.0, |bias| bias[bias_start + index]);
                    let scale = matrix.scale_of(index);
                    inputs.iter().map(|input| dot(input, &weights) as f32 * scale + bias).collect::<Vec<_>>()
                };
                let own = matrix.rows / product.expert_count();
                let read = |run: &[usize]| {
                    let stored = matrix.read(run[0]..run[0] + run.len())?;
                    Ok(run.iter().copied().zip(stored.chunks(matrix.row_bytes())).map(column).collect())
                };
                let rows = Vec::from_iter(expert * own..(expert + 1) * own);
                let columns: Vec<Vec<Vec<f32>>> =
                    rows.par_chunks(ROWS_A_READ).map(read).collect::<Result<_>>()?;
                for (index, &row) in served.iter().enumerate() {
                    results[row].extend(columns.iter().flatten().map(|column| column[index]));
                }
                bias_start += matrix.rows;
            }
        }
        for (row, result) in results.iter_mut().enumerate() {
            if let Some(activation) = product.glu {
                let (gate, up) = result.split_at(result.len() / 2);
                *result = glu(gate, up, activation);
            }
            if let Some(activation) = product.activation {
                *result = glu(result, &vec![1.0; result.len()], activation);
            }
            if let Some(residual) = product.residual {
                *result = add(result, self.row(residual, row));
            }
        }
        Ok(results.concat())
    }

    /// Each token's heads, end to end.
    fn heads(&self, heads: &Heads) -> Vec<Vec<f32>> {
        let rotation = heads.rotation.map(|id| &self.graph.rotations[id.0]);
        let angles: Vec<_> = rotation.into_iter().flat_map(|rotation| self.batch.angles(rotation)).collect();
        let read = |(token, row): (usize, &[f32])| {
            let mut row = row[heads.start..][..heads.count * heads.size].to_vec();
            if let Some(norm) = &heads.norm {
                row = rms_norm(&row, norm);
            }
            if let Some(rotation) = rotation {
                let pairs = rotation.frequencies.len();
                for head in row.chunks_mut(heads.size) {
                    for (pair, [cos, sin]) in angles[token * pairs..][..pairs].iter().enumerate() {
                        let (a, b) = rotation.members(pair);
                        (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
                    }
                }
            }
            row
        };
        self.rows(heads.input).enumerate().map(read).collect()
    }

    fn choose_keys(&self, op: &ChooseKeys, count: usize, past: &Past) -> Vec<f32> {
        let group = self.graph.cache(op.cache).group;
        let mut result = vec![];
        for (queries, (span, position)) in self.heads(&op.query).iter().zip(self.batch.positions()) {
            let score = |block: usize| {
                let [key, _] = &past.caches[&(op.cache, span.cache_slot(group, (block + 1) * op.block - 1))];
                queries.chunks(key.len()).map(|query| dot(query, key).max(0.0)).sum::<f64>() as f32
            };
            let mut best = ranking(&(0..(position + 1) / op.block).map(score).collect::<Vec<_>>());
            best.truncate(count);
            best.sort_unstable();
            result.extend(
                (0..count).map(|rank| best.get(rank).map_or(ChooseKeys::NONE, |&block| block as f32)),
            );
        }
        result
    }

    fn attention(&self, attention: &Attention, past: &Past) -> Vec<f32> {
        let Cache { heads, sizes: [key_size, value_size], group, .. } = self.graph.attended(attention);
        let own: Vec<[Vec<f32>; 2]> = match &attention.source {
            KvSource::Cache(_) => vec![],
            KvSource::Batch { key, value, .. } => {
                let rows = self.heads(key).into_iter().zip(self.heads(value));
                rows.map(|(key, value)| [key, value].map(|row| self.rounding.keys_or_values(row))).collect()
            }
        };
        let mut result = vec![];
        let queries = self.heads(&attention.query);
        for (row, (queries, (span, position))) in queries.iter().zip(self.batch.positions()).enumerate() {
            let key_and_value = |other: usize| match attention.source {
                KvSource::Cache(cache) => &past.caches[&(cache, span.cache_slot(group, other))],
                KvSource::Batch { .. } => &own[span.rows.start + other],
            };
            let seen: Vec<_> = match attention.scores.sparse {
                Some(sparse) => sparse
                    .attended(self.row(sparse.chosen, row), position, span.attended(position, None))
                    .flatten()
                    .map(key_and_value)
                    .collect(),
                None => span.attended(position, self.graph.window(attention)).map(key_and_value).collect(),
            };
            for (head, query) in queries.chunks(key_size).enumerate() {
                let shared = head / (attention.query.count / heads);
                let score = |[key, _]: &&[Vec<f32>; 2]| {
                    let score =
                        dot(query, &key[shared * key_size..][..key_size]) * f64::from(attention.scores.scale);
                    attention.scores.soft_cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh())
                };
                let sink = attention.scores.sinks.as_ref().map(|sinks| f64::from(sinks[head]));
                let scores: Vec<f64> = seen.iter().map(score).chain(sink).collect();
                let normalizer = log_sum_exp(&scores);
                let weights: Vec<f64> = scores.iter().map(|score| (score - normalizer).exp()).collect();
                result.extend((shared * value_size..(shared + 1) * value_size).map(|column| {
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

pub(super) fn dot<T: Copy + Into<f64>>(left: &[f32], right: &[T]) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * right.into()).sum()
}

/// A head as it is read back from a cache.
fn rounded(head: &[f32], kind: CacheType) -> Vec<f32> {
    let round_group = |group: &[f32]| -> Vec<f32> {
        let scale = group.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs())) / 127.0;
        group.iter().map(|value| (value / scale).round_ties_even() * scale).collect()
    };
    match kind {
        CacheType::F16 => head.iter().map(|&value| f16::from_f32(value).to_f32()).collect(),
        CacheType::Q8_0 => head.chunks(GROUP).flat_map(round_group).collect(),
    }
}

fn add(left: &[f32], right: &[f32]) -> Vec<f32> {
    left.iter().zip(right).map(|(left, right)| left + right).collect()
}

fn rms_norm(values: &[f32], norm: &Norm) -> Vec<f32> {
    grouped_rms_norm(values, norm, norm.weight.len())
}

fn grouped_rms_norm(values: &[f32], norm: &Norm, size: usize) -> Vec<f32> {
    let mut result = vec![];
    for (run, weights) in values.chunks(size).zip(norm.weight.chunks(size).cycle()) {
        let root = (dot(run, run) / run.len() as f64 + f64::from(norm.epsilon)).sqrt();
        result.extend(
            run.iter().zip(weights).map(|(&value, weight)| (f64::from(value) / root) as f32 * weight),
        );
    }
    result
}

fn layer_norm(row: &[f32], norm: &Norm, bias: Option<&[f32]>) -> Vec<f32> {
    let mean = row.iter().copied().map(f64::from).sum::<f64>() / row.len() as f64;
    let centered: Vec<f32> = row.iter().map(|&value| (f64::from(value) - mean) as f32).collect();
    let normed = rms_norm(&centered, norm);
    bias.map_or(normed.clone(), |bias| add(&normed, bias))
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
}

/// The normal distribution function is 1/2 plus its density times `x + x³/3 + x⁵/(3·5) + …`.
fn gelu_erf(x: f64) -> f64 {
    // Beyond this, it is 0 or 1 to within f64.
    let bounded = x.clamp(-9.0, 9.0);
    let mut sum = 0.0;
    let mut term = bounded;
    let mut divisor = 1.0;
    while term.abs() > 1e-18 {
        sum += term;
        divisor += 2.0;
        term *= bounded * bounded / divisor;
    }
    x * (0.5 + sum * (-bounded * bounded / 2.0).exp() / TAU.sqrt())
}

fn glu(gate: &[f32], up: &[f32], activation: Activation) -> Vec<f32> {
    let combine = |gate: f64, up: f64| match activation {
        Activation::Silu => gate * sigmoid(gate) * up,
        Activation::Gelu => gelu(gate) * up,
        Activation::GeluErf => gelu_erf(gate) * up,
        Activation::ReluSquared => gate.clamp(0.0, f64::INFINITY).powi(2) * up,
        Activation::Identity => gate * up,
        Activation::Sigmoid => sigmoid(gate) * up,
        Activation::ClampedSilu { alpha, limit } => {
            let alpha = f64::from(alpha);
            let limit = f64::from(limit);
            let gate = gate.clamp(f64::NEG_INFINITY, limit);
            gate * sigmoid(alpha * gate) * (up.clamp(-limit, limit) + 1.0)
        }
    };
    let gates = gate.iter().flat_map(|own| std::iter::repeat_n(own, up.len() / gate.len()));
    gates.zip(up).map(|(&gate, &up)| combine(gate.into(), up.into()) as f32).collect()
}

pub(super) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn route(logits: &[f32], op: &Route) -> Vec<f32> {
    if let Some(routing) = &op.sigmoid {
        return route_by_sigmoid(logits, op, routing);
    }
    let chosen = &ranking(logits)[..op.choices];
    let competing = (0..logits.len()).filter(|expert| !op.among_chosen || chosen.contains(expert));
    let normalizer = log_sum_exp(&competing.map(|expert| logits[expert].into()).collect::<Vec<_>>());
    let weight = |&expert: &usize| (f64::from(logits[expert]) - normalizer).exp() as f32 * op.scales[expert];
    chosen.iter().map(|&expert| expert as f32).chain(chosen.iter().map(weight)).collect()
}

fn route_by_sigmoid(logits: &[f32], op: &Route, routing: &SigmoidRouting) -> Vec<f32> {
    let weights: Vec<f32> = logits.iter().map(|&logit| sigmoid(logit.into()) as f32).collect();
    let merits = add(&weights, &routing.bias);
    let size = logits.len() / routing.groups[0];
    let best_two = |group: &[f32]| ranking(group).into_iter().take(2).map(|expert| group[expert]).sum();
    let groups = &ranking(&merits.chunks(size).map(best_two).collect::<Vec<f32>>())[..routing.groups[1]];
    let mut chosen = ranking(&merits);
    chosen.retain(|expert| groups.contains(&(expert / size)));
    chosen.truncate(op.choices);
    let total = match op.among_chosen {
        _ if logits.iter().any(|logit| !logit.is_finite()) => f32::NAN,
        true => chosen.iter().map(|&expert| weights[expert]).sum::<f32>() + 1e-20,
        false => 1.0,
    };
    let weight = |&expert: &usize| weights[expert] / total * op.scales[expert];
    chosen.iter().map(|&expert| expert as f32).chain(chosen.iter().map(weight)).collect()
}

/// Indices, from that of the largest value down.
fn ranking(values: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    order
}

fn log_sum_exp(values: &[f64]) -> f64 {
    let largest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    largest + values.iter().map(|value| (value - largest).exp()).sum::<f64>().ln()
}

fn top_k(row: &[f32], k: usize) -> Vec<f32> {
    if row.iter().any(|value| !value.is_finite()) {
        return vec![f32::NAN; 1 + 2 * k];
    }
    let order = ranking(row);
    let mut result = vec![log_sum_exp(&row.iter().map(|&value| value.into()).collect::<Vec<_>>()) as f32];
    result.extend(order[..k].iter().map(|&index| row[index]));
    result.extend(order[..k].iter().map(|&index| index as f32));
    result
}

#[test]
fn exact_gelu_is_that_of_pythons_erfc() {
    let known = [
        (-6.0, -5.9195258702262e-09),
        (-2.5, -1.5524163314440e-02),
        (-0.3, -1.1462657334331e-01),
        (0.01, 5.0398935631463e-03),
        (1.0, 8.4134474606854e-01),
        (4.0, 3.9998733150327e+00),
        (30.0, 3.0000000000000e+01),
    ];
    for (x, expected) in known {
        assert!((gelu_erf(x) - expected).abs() < 1e-12, "{x}: {}", gelu_erf(x));
    }
}
