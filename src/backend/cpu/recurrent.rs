//! The ops that carry a state from token to token. Threads divide the columns or heads, and scan the tokens.

use std::ops::Range;
use std::sync::Mutex;

use super::delta::{CHUNK, Delta};
use super::pool::{Block, Pool};
use super::rows::{glu, load_some, store_some};
use super::state_space::Scanner;
use crate::graph::{Activation, Batch, CausalConv, GatedDelta, Op, StateSpace};
use crate::simd::Simd;

const COLUMNS_A_TASK: usize = 256;

/// An op's state, by task, then slot. The locks are never contended.
pub(super) struct State(Vec<Mutex<Vec<f32>>>);

impl State {
    pub fn new(op: &Op, width: usize, floats: usize, slots: usize) -> crate::Result<Self> {
        let (tasks, floats_a_task) = match op {
            Op::GatedDelta(delta) => (delta.shape.value_heads, floats / delta.shape.value_heads),
            Op::StateSpace(scan) => (scan.shape.heads, floats / scan.shape.heads),
            _ => (width.div_ceil(COLUMNS_A_TASK), floats / width * COLUMNS_A_TASK),
        };
        let part = |_| crate::backend::host::zeros(slots * floats_a_task).map(Mutex::new);
        Ok(Self((0..tasks).map(part).collect::<crate::Result<_>>()?))
    }

    pub fn slot_bytes(&mut self, slot: usize, slots: usize) -> impl Iterator<Item = &mut [u8]> {
        self.0.iter_mut().map(move |task| {
            let states = task.get_mut().expect("a panic ends the stage");
            let length = states.len() / slots;
            bytemuck::cast_slice_mut(&mut states[slot * length..][..length])
        })
    }
}

pub(super) struct Scan<'a, S> {
    pub simd: S,
    pub batch: &'a Batch,
    pub state: &'a State,
    pub slots: usize,
}

impl<S: Simd> Scan<'_, S> {
    /// Calls `step` with the task, up to [`CHUNK`] rows of a sequence, its state, and the task's `strip` output columns.
    #[inline(always)]
    fn run(
        &self,
        pool: &Pool,
        output: &mut [f32],
        strip: usize,
        step: impl Fn(usize, Range<usize>, &mut [f32], &mut Block<'_, f32>) + Sync,
    ) {
        let tokens = self.batch.tokens.len();
        let slots = self.slots;
        let width = output.len() / tokens;
        pool.fill(
            output,
            tokens,
            &(0..width).step_by(strip).chain([width]).collect::<Vec<_>>(),
            |mut block| {
                let task = block.columns().start / strip;
                let mut states = self.state.0[task].lock().expect("a panic ends the stage");
                let length = states.len() / slots;
                self.simd.vectorize(
                    #[inline(always)]
                    || {
                        for span in &self.batch.spans {
                            if let Some(source) = span.source {
                                states
                                    .copy_within(source * length..(source + 1) * length, span.slot * length);
                            }
                            let state = &mut states[span.slot * length..][..length];
                            if span.start == 0 {
                                state.fill(0.0);
                            }
                            for first in span.rows.clone().step_by(CHUNK) {
                                step(task, first..span.rows.end.min(first + CHUNK), state, &mut block);
                            }
                        }
                    },
                );
            },
        );
    }

    pub fn causal_conv(&self, pool: &Pool, op: &CausalConv, input: &[f32], output: &mut [f32]) {
        let simd = self.simd;
        let width = input.len() / self.batch.tokens.len();
        let taps = op.weights.len() / width;
        let mut by_tap = vec![0.0; op.weights.len()];
        for (tap, row) in by_tap.chunks_exact_mut(width).enumerate() {
            for (weight, column) in row.iter_mut().zip(op.weights.chunks_exact(taps)) {
                *weight = column[tap];
            }
        }
        self.run(
            pool,
            output,
            COLUMNS_A_TASK,
            #[inline(always)]
            |task, rows, window, block| {
                for row in rows {
                    let first = task * COLUMNS_A_TASK;
                    let output = block.row(row);
                    let latest = &input[row * width + first..][..output.len()];
                    match &op.bias {
                        Some(bias) => output.copy_from_slice(&bias[first..][..latest.len()]),
                        None => output.fill(0.0),
                    }
                    for (tap, values) in window.chunks(COLUMNS_A_TASK).chain([latest]).enumerate() {
                        for (sum, (value, weight)) in
                            output.iter_mut().zip(values.iter().zip(&by_tap[tap * width + first..]))
                        {
                            *sum += value * weight;
                        }
                    }
                    for sums in output.chunks_mut(S::LANES).filter(|_| op.is_activated) {
                        store_some(
                            simd,
                            glu(simd, Activation::Silu, load_some(simd, sums), simd.splat(1.0)),
                            sums,
                        );
                    }
                    if let Some(last) = window.len().checked_sub(COLUMNS_A_TASK) {
                        window.copy_within(COLUMNS_A_TASK.., 0);
                        window[last..][..latest.len()].copy_from_slice(latest);
                    }
                }
            },
        );
    }

    /// `operands` holds the input and the time.
    pub fn state_space(&self, pool: &Pool, op: &StateSpace, operands: [&[f32]; 2], output: &mut [f32]) {
        let [input, time] = operands;
        let scanner = Scanner { simd: self.simd, op, input, time };
        self.run(
            pool,
            output,
            op.shape.head_size,
            #[inline(always)]
            |head, rows, state, block| {
                if rows.len() == CHUNK && !self.batch.invariant {
                    return scanner.advance::<CHUNK>(head, rows.start, state, block);
                }
                for row in rows {
                    scanner.advance::<1>(head, row, state, block);
                }
            },
        );
    }

    /// `operands` holds the input, the decay and the strength.
    pub fn gated_delta(&self, pool: &Pool, op: &GatedDelta, operands: [&[f32]; 3], output: &mut [f32]) {
        let [input, decay, strength] = operands;
        let delta = Delta {
            simd: self.simd,
            op,
            input,
            width: input.len() / self.batch.tokens.len(),
            decay,
            strength,
        };
        self.run(
            pool,
            output,
            op.shape.value_size,
            #[inline(always)]
            |head, rows, state, block| {
                if rows.len() == CHUNK && !self.batch.invariant {
                    return delta.advance::<CHUNK>(head, rows.start, state, block);
                }
                for row in rows {
                    delta.advance::<1>(head, row, state, block);
                }
            },
        );
    }
}
