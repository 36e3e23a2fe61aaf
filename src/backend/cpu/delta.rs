//! The gated delta rule on one head's state, for a chunk of tokens. A chunk of one is the plain recurrence.
//!
//! The state is read twice and written once a chunk. What the chunk's tokens do to each other follows from the
//! dot products of their keys and queries.

use std::array::from_fn;

use super::pool::Block;
use super::rows::{load_some, store_some, total};
use crate::graph::{DeltaShape, GatedDelta};
use crate::simd::Simd;

/// Tokens of a prompt that go together: twice as many sums fit the registers of every instruction set.
pub(super) const CHUNK: usize = 4;

pub(super) struct Delta<'a, S> {
    pub simd: S,
    pub op: &'a GatedDelta,
    pub input: &'a [f32],
    pub width: usize,
    pub decay: &'a [f32],
    pub strength: &'a [f32],
}

impl<S: Simd> Delta<'_, S> {
    /// Takes the `N` rows from `first`.
    #[inline(always)]
    pub fn advance<const N: usize>(
        &self,
        head: usize,
        first: usize,
        state: &mut [f32],
        output: &mut Block<'_, f32>,
    ) {
        let simd = self.simd;
        let DeltaShape { key_size, value_size, value_heads, .. } = self.op.shape;
        let starts = self.op.shape.starts(head);
        let part = |which: usize, size: usize| -> [_; N] {
            from_fn(|token| &self.input[(first + token) * self.width + starts[which]..][..size])
        };
        let queries = part(0, key_size);
        let keys = part(1, key_size);
        let values = part(2, value_size);
        let gate = |token: usize| (first + token) * value_heads + head;
        let strengths: [_; N] = from_fn(|token| 1.0 / (1.0 + (-self.strength[gate(token)]).exp()));
        let fadings: [_; N] = from_fn(|token| {
            let time = self.decay[gate(token)] + self.op.decay_bias[head];
            (self.op.rates[head] * softplus(time)).exp()
        });
        // What is left, after the token before `end`, of something written before token `start`.
        let left = |start: usize, end: usize| fadings[start..end].iter().product::<f32>();

        let mut key_factors = [0.0; N];
        let mut query_factors = [0.0; N];
        let mut on_keys = [[0.0; N]; N];
        let mut on_queries = [[0.0; N]; N];
        for token in 0..N {
            for earlier in 0..=token {
                on_keys[token][earlier] =
                    dot(simd, keys[token], keys[earlier]) * left(earlier + 1, token + 1);
                on_queries[token][earlier] =
                    dot(simd, queries[token], keys[earlier]) * left(earlier + 1, token + 1);
            }
            key_factors[token] = 1.0 / (on_keys[token][token] + DeltaShape::EPSILON).sqrt();
            let square = dot(simd, queries[token], queries[token]) + DeltaShape::EPSILON;
            query_factors[token] = 1.0 / (square * key_size as f32).sqrt();
        }

        for start in (0..value_size).step_by(S::LANES) {
            let columns = start..value_size.min(start + S::LANES);
            let mut recalled = [simd.splat(0.0); N];
            let mut results = [simd.splat(0.0); N];
            for (index, entries) in state.chunks_exact(value_size).take(key_size).enumerate() {
                let entries = load_some(simd, &entries[columns.clone()]);
                for token in 0..N {
                    recalled[token] = simd.mul_add(entries, simd.splat(keys[token][index]), recalled[token]);
                    results[token] = simd.mul_add(entries, simd.splat(queries[token][index]), results[token]);
                }
            }
            let mut changes = [simd.splat(0.0); N];
            for token in 0..N {
                let faded = simd.splat(left(0, token + 1));
                let factor = key_factors[token];
                let mut recalled = simd.mul(recalled[token], faded);
                let mut result = simd.mul(results[token], faded);
                for (&change, &weight) in changes[..token].iter().zip(&on_keys[token]) {
                    recalled = simd.mul_add(change, simd.splat(weight), recalled);
                }
                let missing = simd.mul_add(
                    recalled,
                    simd.splat(-factor),
                    load_some(simd, &values[token][columns.clone()]),
                );
                changes[token] = simd.mul(missing, simd.splat(strengths[token] * factor));
                for (&change, &weight) in changes[..=token].iter().zip(&on_queries[token]) {
                    result = simd.mul_add(change, simd.splat(weight), result);
                }
                let result = simd.mul(result, simd.splat(query_factors[token]));
                store_some(simd, result, &mut output.row(first + token)[columns.clone()]);
            }
            for (token, change) in changes.iter_mut().enumerate() {
                *change = simd.mul(*change, simd.splat(left(token + 1, N)));
            }
            let faded = simd.splat(left(0, N));
            for (index, entries) in state.chunks_exact_mut(value_size).take(key_size).enumerate() {
                let mut updated = simd.mul(load_some(simd, &entries[columns.clone()]), faded);
                for token in 0..N {
                    updated = simd.mul_add(changes[token], simd.splat(keys[token][index]), updated);
                }
                store_some(simd, updated, &mut entries[columns.clone()]);
            }
        }
    }
}

#[inline(always)]
pub(super) fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

#[inline(always)]
pub(super) fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let mut sums = simd.splat(0.0);
    for (left, right) in left.chunks(S::LANES).zip(right.chunks(S::LANES)) {
        sums = simd.mul_add(load_some(simd, left), load_some(simd, right), sums);
    }
    total::<S>(sums)
}
