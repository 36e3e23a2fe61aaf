//! Runs a plan's nodes in order.

use std::collections::HashMap;

use web_time::Instant;

use super::Cpu;
use super::arena::Arena;
use super::attention::Attend;
use super::cache::Pages;
use super::cacheless::Cacheless;
use super::inputs::Inputs;
use super::mat_mul::{Product, Routing};
use super::packing::{Packed, pack_all, pack_for_a_step};
use super::panels;
use super::passes::{WithDots, WithShortDots};
use super::recurrent::{Scan, State};
use super::route::route;
use super::rows::{self, HeadReader};
use super::scores::tile_width;
use super::sparse::Choose;
use crate::Result;
use crate::backend::{Counters, Pending, Stage, Ticket, Timing, host};
use crate::graph::{Batch, CacheId, KvSource, Node, Op, Place, Plan, StateId, Store, Subgraph, ValueId};
use crate::simd::{Extension, Simd};

/// Runs `$body` on every row of `$output`, vectorized and shared among the threads.
macro_rules! each_row {
    ($simd:ident, $pool:ident, $output:ident, $width:ident, |$token:ident, $row:ident| $body:block) => {
        $pool.fill($output, 4, &[0, $width], |mut block| {
            $simd.vectorize(
                #[inline(always)]
                || {
                    for $token in block.rows() {
                        let $row = block.row($token);
                        $body
                    }
                },
            )
        })
    };
}

pub(super) struct CpuStage<S: Simd> {
    cpu: Cpu<S>,
    plan: Plan,
    arena: Arena,
    /// For each node, unless they stay in their file.
    weights: Vec<Option<Vec<Packed>>>,
    caches: HashMap<CacheId, Pages>,
    states: HashMap<StateId, State>,
    buffers: Vec<Vec<f32>>,
    inputs: Inputs,
    /// For each rotation, by token, then pair.
    angles: Vec<Vec<[f32; 2]>>,
    outputs: Vec<Vec<f32>>,
    counters: Counters,
    /// While timing: each node that ran, with its start and end.
    timed: Option<Vec<(usize, Instant, Instant)>>,
}

impl<S: Simd> CpuStage<S> {
    /// `resident` says of each node whether its weights stay in memory.
    pub async fn load(cpu: Cpu<S>, plan: Plan, resident: &[bool]) -> Result<Self> {
        let graph = &plan.graph;
        let new_cache = |id| Ok((id, Pages::new(graph.cache(id), plan.cache_slots(id), tile_width::<S>())?));
        let caches = graph.written_caches().map(new_cache).collect::<Result<_>>()?;
        let buffers = plan.buffers.iter().map(|&length| host::zeros(length)).collect::<Result<_>>()?;
        let new_state = |node: &Node| {
            let id = node.op.state()?;
            let state =
                State::new(&node.op, graph.width(node.output), graph.states[id.0], plan.capacity.slots());
            Some(state.map(|state| (id, state)))
        };
        let states = graph.nodes.iter().filter_map(new_state).collect::<Result<_>>()?;
        let mut matrices = vec![];
        for (node, stays) in graph.nodes.iter().zip(resident) {
            if let (Op::MatMul(product), true) = (&node.op, stays) {
                matrices.extend(product.weights.iter().map(|matrix| (matrix, product.expert_count())));
            }
        }
        let (arena, packed) = pack_all::<S>(&matrices).await?;
        let mut packed = packed.into_iter();
        let own = |(node, stays): (&Node, &bool)| {
            stays.then(|| packed.by_ref().take(node.op.multiplied().len()).collect())
        };
        let weights = graph.nodes.iter().zip(resident).map(own).collect();
        Ok(Self {
            cpu,
            plan,
            arena,
            weights,
            caches,
            states,
            buffers,
            inputs: Default::default(),
            angles: Default::default(),
            outputs: Default::default(),
            counters: Default::default(),
            timed: None,
        })
    }

    /// The memory of a place, always in the same order.
    fn parts_of(&mut self, Place { store, index }: Place) -> Vec<&mut [u8]> {
        let index = index as usize;
        let slots = self.plan.capacity.slots();
        match store {
            Store::Pages(group) => {
                let caches = self.caches.values_mut().filter(|pages| pages.shape.group == group);
                caches.flat_map(|pages| pages.page_bytes(index)).collect()
            }
            Store::States => {
                self.states.values_mut().flat_map(|state| state.slot_bytes(index, slots)).collect()
            }
        }
    }

    fn run_node(&mut self, index: usize, batch: &Batch, output: &mut [f32]) -> Result<()> {
        let Self { cpu, plan, buffers, angles, .. } = self;
        let simd = cpu.simd;
        let pool = &*cpu.pool;
        let graph = &plan.graph;
        let node = &graph.nodes[index];
        let width = graph.width(node.output);
        let value = |value: ValueId| &buffers[plan.buffer(value)][..batch.length(plan.graph.shape(value))];
        let row = |of: ValueId, row: usize| &value(of)[row * graph.width(of)..][..graph.width(of)];
        let reader = |heads| HeadReader::new(graph, heads, value, angles);
        let scan = |state| Scan { simd, batch, state: &self.states[state], slots: plan.capacity.slots() };
        match &node.op {
            Op::Gather(op) => op.look_up(batch, output)?,
            Op::Given(given) => output.copy_from_slice(&given.values(batch, graph.shape(node.output))),
            Op::Pool { input } => each_row!(simd, pool, output, width, |index, output| {
                let pooled = batch.pooled_rows(index);
                output.fill(0.0);
                for token in pooled.clone() {
                    output.iter_mut().zip(row(*input, token)).for_each(|(sum, value)| *sum += value);
                }
                output.iter_mut().for_each(|sum| *sum /= pooled.len() as f32);
            }),
            Op::SelectOutputs { input } => {
                for (&token, output) in batch.outputs.iter().zip(output.chunks_mut(width)) {
                    output.copy_from_slice(row(*input, token as usize));
                }
            }
            Op::MatMul(op) => {
                let input = value(op.input);
                let rows = output.len() / width;
                let routing = &op.experts.map_or_else(Routing::default, |experts| {
                    let routes = value(experts.route).chunks(graph.width(experts.route));
                    let chosen =
                        routes.flat_map(|route| &route[..route.len() / 2]).map(|&expert| expert as usize);
                    Routing::new(&chosen.collect::<Vec<_>>(), input.len() / graph.width(op.input))
                });
                let from_file;
                let (arena, weights) = match &self.weights[index] {
                    Some(weights) => (&self.arena, weights),
                    None => {
                        from_file = pack_for_a_step::<S>(op, &routing.experts)?;
                        (&from_file.0, &from_file.1)
                    }
                };
                let product = Product { simd, op, arena, weights, residual: op.residual.map(value), routing };
                if S::Dots::EXISTS
                    && let Some(dots) = cpu.dots
                    && product.suits_byte_panels::<WithDots<S::Dots>>(rows)
                {
                    product.run_in_byte_panels(WithDots(dots), pool, input, &mut self.inputs, output);
                } else if S::ShortDots::EXISTS
                    && let Some(dots) = S::ShortDots::detect()
                    && product.suits_byte_panels::<WithShortDots<S::ShortDots>>(rows)
                {
                    product.run_in_byte_panels(WithShortDots(dots), pool, input, &mut self.inputs, output);
                } else if !batch.invariant && panels::suits::<S>(op, rows) {
                    product.run_in_panels(cpu.bf16, pool, input, &mut self.inputs, output);
                } else {
                    product.run(pool, input, &mut self.inputs, output);
                }
            }
            Op::Slice { input, start } => each_row!(simd, pool, output, width, |token, output| {
                output.copy_from_slice(&row(*input, token)[*start..][..width]);
            }),
            Op::Join(join) => {
                let tokens = batch.tokens.len();
                let length = output.len() / tokens;
                each_row!(simd, pool, output, length, |token, output| {
                    for (round, mut output) in output.chunks_mut(length / join.rounds).enumerate() {
                        for part in &join.parts {
                            let all = value(part.input);
                            let start = token * (all.len() / tokens) + part.start + round * part.step;
                            let run = output.split_off_mut(..part.length).expect("a round holds its parts");
                            run.copy_from_slice(&all[start..][..part.length]);
                        }
                    }
                });
            }
            Op::Sum { input, of_runs, factor } => each_row!(simd, pool, output, width, |token, output| {
                rows::sum(row(*input, token), *of_runs, *factor, output);
            }),
            Op::RmsNorm { input, norm, run, residual } => {
                each_row!(simd, pool, output, width, |token, output| {
                    output.copy_from_slice(row(*input, token));
                    rows::normalize_runs(simd, output, norm, run.unwrap_or(norm.weight.len()));
                    if let Some(residual) = residual {
                        output
                            .iter_mut()
                            .zip(row(*residual, token))
                            .for_each(|(output, residual)| *output += residual);
                    }
                })
            }
            Op::LayerNorm { input, norm, bias } => each_row!(simd, pool, output, width, |token, output| {
                rows::layer_norm(simd, row(*input, token), norm, bias.as_deref(), output);
            }),
            Op::Unary { input, function } => each_row!(simd, pool, output, width, |token, output| {
                for (output, input) in output.chunks_mut(S::LANES).zip(row(*input, token).chunks(S::LANES)) {
                    rows::store_some(
                        simd,
                        rows::unary(simd, *function, rows::load_some(simd, input)),
                        output,
                    );
                }
            }),
            Op::Add { left, right } => each_row!(simd, pool, output, width, |token, output| {
                for (output, (left, right)) in
                    output.iter_mut().zip(row(*left, token).iter().zip(row(*right, token)))
                {
                    *output = left + right;
                }
            }),
            Op::Glu { gate, up, activation } => each_row!(simd, pool, output, width, |token, output| {
                rows::gate(simd, *activation, row(*gate, token), row(*up, token), output);
            }),
            Op::Rope(heads) => {
                let reader = reader(heads);
                each_row!(simd, pool, output, width, |token, output| {
                    for (head, output) in output.chunks_mut(heads.size).enumerate() {
                        reader.read(simd, token, head, output);
                    }
                });
            }
            Op::KvWrite { key, value, cache } => {
                let pages = self.caches.get_mut(cache).expect("made at load");
                pages.write(simd, pool, batch, &reader(key), &reader(value));
            }
            Op::ChooseKeys(op) => {
                Choose { simd, op, batch, queries: reader(&op.query), pages: &self.caches[&op.cache] }
                    .run(pool, output);
            }
            Op::Attention(op) => {
                let queries = reader(&op.query);
                let window = graph.window(op);
                match &op.source {
                    KvSource::Cache(cache) => {
                        let chosen = op.scores.sparse.map_or(&[][..], |sparse| value(sparse.chosen));
                        Attend { simd, op, batch, queries, pages: &self.caches[cache], window, chosen }
                            .run(pool, output);
                    }
                    KvSource::Batch { key, value, .. } => {
                        let keys = reader(key);
                        let values = reader(value);
                        Cacheless { simd, op, batch, queries, keys, values, window }.run(pool, output);
                    }
                }
            }
            Op::Route(op) => each_row!(simd, pool, output, width, |token, output| {
                route(op, row(op.logits, token), output);
            }),
            Op::ExpertCombine { input, route } => each_row!(simd, pool, output, width, |token, output| {
                let choices = graph.width(*route) / 2;
                output.fill(0.0);
                for (choice, weight) in row(*route, token)[choices..].iter().enumerate() {
                    for (sum, value) in output.iter_mut().zip(row(*input, token * choices + choice)) {
                        *sum += weight * value;
                    }
                }
            }),
            Op::CausalConv(op) => scan(&op.state).causal_conv(pool, op, value(op.input), output),
            Op::GatedDelta(op) => {
                scan(&op.state).gated_delta(pool, op, [op.input, op.decay, op.strength].map(value), output)
            }
            Op::StateSpace(op) => {
                scan(&op.state).state_space(pool, op, [op.input, op.time].map(value), output)
            }
            Op::TopK { input, .. } => each_row!(simd, pool, output, width, |token, output| {
                rows::top_k(simd, row(*input, token), output);
            }),
        }
        Ok(())
    }
}

impl<S: Simd> Stage for CpuStage<S> {
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket> {
        let started = Instant::now();
        if !subgraph.continues {
            for (&value, input) in self.plan.graph.inputs.iter().zip(inputs) {
                self.buffers[self.plan.buffer(value)][..input.len()].copy_from_slice(input);
            }
            self.angles =
                self.plan.graph.rotations.iter().map(|rotation| batch.angles(rotation).collect()).collect();
        }
        for &index in &subgraph.nodes {
            let value = self.plan.graph.nodes[index].output;
            if batch.count(self.plan.graph.shape(value).rows) == 0 {
                continue;
            }
            let mut output = std::mem::take(&mut self.buffers[self.plan.buffer(value)]);
            let start = self.timed.is_some().then(Instant::now);
            let result =
                self.run_node(index, batch, &mut output[..batch.length(self.plan.graph.shape(value))]);
            if let (Some(timed), Some(start)) = (&mut self.timed, start) {
                timed.push((index, start, Instant::now()));
            }
            self.buffers[self.plan.buffer(value)] = output;
            result?;
            self.counters.dispatches += 1;
        }
        let copy = |&value| {
            self.buffers[self.plan.buffer(value)][..batch.length(self.plan.graph.shape(value))].to_vec()
        };
        self.outputs = subgraph.read.iter().map(copy).collect();
        self.counters.device_time += started.elapsed();
        Ok(Ticket::default())
    }

    fn finish(&mut self, _: Ticket) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async { Ok(std::mem::take(&mut self.outputs)) })
    }

    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>> {
        Box::pin(async move { Ok(self.parts_of(place).concat()) })
    }

    fn restore<'a>(&'a mut self, place: Place, mut saved: &'a [u8]) -> Pending<'a, ()> {
        for part in self.parts_of(place) {
            part.copy_from_slice(saved.split_off(..part.len()).expect("saved by this stage"));
        }
        Box::pin(async { Ok(()) })
    }

    fn resize(&mut self, pool_pages: usize) -> Pending<'_, ()> {
        Box::pin(async move {
            let _trim = host::Trim;
            self.plan.set_pool(pool_pages);
            self.caches.iter_mut().try_for_each(|(&id, pages)| pages.resize(self.plan.cache_slots(id)))
        })
    }

    fn start_timing(&mut self) -> Result<()> {
        self.timed = Some(vec![]);
        Ok(())
    }

    fn timings(&mut self) -> Pending<'_, Vec<Timing>> {
        let timed = self.timed.take().unwrap_or_default();
        let timing = |&(node, start, end): &(_, Instant, Instant)| Timing {
            node,
            kernel: self.cpu.instruction_set().into(),
            start: start - timed[0].1,
            duration: end - start,
        };
        let timings = timed.iter().map(timing).collect();
        Box::pin(async { Ok(timings) })
    }

    fn kernels(&self, _: &Batch, _: usize) -> Vec<String> {
        vec![self.cpu.instruction_set().into()]
    }

    fn counters(&self) -> Counters {
        self.counters
    }
}
