//! The ops that carry a state from token to token.

use super::ops::{dot, sigmoid};
use super::{Operands, Past};
use crate::graph::{CausalConv, DeltaShape, GatedDelta, ScanShape, StateId, StateSpace};

impl Operands<'_> {
    /// Calls `step` with each row and its sequence's state, and joins the results.
    fn scan(
        &self,
        id: StateId,
        past: &mut Past,
        step: impl Fn(usize, &mut Vec<f64>) -> Vec<f64>,
    ) -> Vec<f32> {
        let mut results = vec![];
        for (row, (span, position)) in self.batch.positions().enumerate() {
            if let Some(source) = span.source.filter(|_| position == span.start) {
                let before = past.states.get(&(id, source)).cloned().unwrap_or_default();
                past.states.insert((id, span.slot), before);
            }
            let state = past.states.entry((id, span.slot)).or_default();
            if position == 0 {
                *state = vec![0.0; self.graph.states[id.0]];
            }
            results.extend(step(row, state).into_iter().map(|value| value as f32));
        }
        results
    }

    pub(super) fn causal_conv(&self, op: &CausalConv, past: &mut Past) -> Vec<f32> {
        let width = self.graph.width(op.input);
        self.scan(op.state, past, |row, window| {
            window.extend(self.row(op.input, row).iter().map(|&value| f64::from(value)));
            let convolve = |(column, weights): (usize, &[f32])| {
                let sum = dot(weights, &window[column..].iter().step_by(width).copied().collect::<Vec<_>>());
                let sum = sum + op.bias.as_ref().map_or(0.0, |bias| f64::from(bias[column]));
                if op.is_activated { sum * sigmoid(sum) } else { sum }
            };
            let result = op.weights.chunks(op.weights.len() / width).enumerate().map(convolve).collect();
            window.drain(..width);
            result
        })
    }

    pub(super) fn state_space(&self, op: &StateSpace, past: &mut Past) -> Vec<f32> {
        let ScanShape { head_size, state_size, .. } = op.shape;
        self.scan(op.state, past, |row, state| {
            let mut result = vec![];
            for (head, columns) in state.chunks_mut(state_size * head_size).enumerate() {
                let [x, b, c] = op.shape.starts(head).map(|start| &self.row(op.input, row)[start..]);
                let time = softplus(f64::from(self.row(op.time, row)[head] + op.time_bias[head]));
                let fading = (f64::from(op.rates[head]) * time).exp();
                for (column, &x) in columns.chunks_mut(state_size).zip(x) {
                    for (entry, &b) in column.iter_mut().zip(b) {
                        *entry = *entry * fading + f64::from(b) * f64::from(x) * time;
                    }
                    result.push(dot(c, column) + f64::from(op.skips[head] * x));
                }
            }
            result
        })
    }

    pub(super) fn gated_delta(&self, op: &GatedDelta, past: &mut Past) -> Vec<f32> {
        let DeltaShape { key_size, value_size, .. } = op.shape;
        self.scan(op.state, past, |row, state| {
            let input = self.row(op.input, row);
            let mut result = vec![];
            for (head, columns) in state.chunks_mut(key_size * value_size).enumerate() {
                let [query, key, value] = op.shape.starts(head);
                let query = &input[query..][..key_size];
                let key = &input[key..][..key_size];
                let length = |vector: &[f32]| (dot(vector, vector) + f64::from(DeltaShape::EPSILON)).sqrt();
                let query_length = length(query);
                let key_length = length(key);
                let time = f64::from(self.row(op.decay, row)[head] + op.decay_bias[head]);
                let fading = (f64::from(op.rates[head]) * softplus(time)).exp();
                let strength = sigmoid(self.row(op.strength, row)[head].into());
                for (column, &value) in columns.chunks_mut(key_size).zip(&input[value..]) {
                    column.iter_mut().for_each(|entry| *entry *= fading);
                    let change = (f64::from(value) - dot(key, column) / key_length) * strength;
                    for (entry, &key) in column.iter_mut().zip(key) {
                        *entry += f64::from(key) / key_length * change;
                    }
                    result.push(dot(query, column) / query_length / (key_size as f64).sqrt());
                }
            }
            result
        })
    }
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
