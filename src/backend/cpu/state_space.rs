//! Mamba-2's scan on one head's state, for a chunk of tokens. A chunk of one is the plain recurrence.
//!
//! The state is read and written once a chunk. What the chunk's tokens do to each other follows from the dot products
//! of their `B` and `C`.

use std::array::from_fn;

use super::delta::{dot, softplus};
use super::pool::Block;
use super::rows::{load_some, store_some};
use crate::graph::{ScanShape, StateSpace};
use crate::simd::Simd;

pub(super) struct Scanner<'a, S> {
    pub simd: S,
    pub op: &'a StateSpace,
    pub input: &'a [f32],
    pub time: &'a [f32],
}

impl<S: Simd> Scanner<'_, S> {
    /// Takes the `N` rows from `first`.
    #[inline(always)]
    pub fn advance<const N: usize>(
        &self,
        head: usize,
        first: usize,
        state: &mut [f32],
        output: &mut Block<'_, f32>,
    ) {
        let Self { simd, op, .. } = *self;
        let ScanShape { heads, head_size, state_size, .. } = op.shape;
        let starts = op.shape.starts(head);
        let part = |which: usize, size: usize| -> [_; N] {
            from_fn(|token| &self.input[(first + token) * op.shape.input_width() + starts[which]..][..size])
        };
        let xs = part(0, head_size);
        let bs = part(1, state_size);
        let cs = part(2, state_size);
        let times: [_; N] =
            from_fn(|token| softplus(self.time[(first + token) * heads + head] + op.time_bias[head]));
        let fadings = times.map(|time| (op.rates[head] * time).exp());
        // What is left, after the token before `end`, of something written before token `start`.
        let left = |start: usize, end: usize| fadings[start..end].iter().product::<f32>();

        let mut shares = [[0.0; N]; N];
        for token in 0..N {
            for earlier in 0..=token {
                shares[token][earlier] =
                    dot(simd, cs[token], bs[earlier]) * times[earlier] * left(earlier + 1, token + 1);
            }
            shares[token][token] += op.skips[head];
        }

        for start in (0..head_size).step_by(S::LANES) {
            let columns = start..head_size.min(start + S::LANES);
            let mut values = [simd.splat(0.0); N];
            let mut changes = values;
            let mut recalled = values;
            for token in 0..N {
                values[token] = load_some(simd, &xs[token][columns.clone()]);
                changes[token] = simd.mul(values[token], simd.splat(times[token] * left(token + 1, N)));
            }
            let faded = simd.splat(left(0, N));
            for (index, stored) in state.chunks_exact_mut(head_size).take(state_size).enumerate() {
                let entries = load_some(simd, &stored[columns.clone()]);
                let mut updated = simd.mul(entries, faded);
                for token in 0..N {
                    recalled[token] = simd.mul_add(entries, simd.splat(cs[token][index]), recalled[token]);
                    updated = simd.mul_add(changes[token], simd.splat(bs[token][index]), updated);
                }
                store_some(simd, updated, &mut stored[columns.clone()]);
            }
            for token in 0..N {
                let mut result = simd.mul(recalled[token], simd.splat(left(0, token + 1)));
                for (&value, &share) in values[..=token].iter().zip(&shares[token]) {
                    result = simd.mul_add(value, simd.splat(share), result);
                }
                store_some(simd, result, &mut output.row(first + token)[columns.clone()]);
            }
        }
    }
}
