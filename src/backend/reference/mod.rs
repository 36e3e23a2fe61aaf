//! The back end that defines what each op means.

mod ops;
mod recurrent;
mod rounding;

use std::collections::HashMap;

pub(crate) use self::ops::Operands;
pub(crate) use self::rounding::Rounding;
use web_time::Instant;

use super::{Counters, Device, DeviceChoice, Pending, Stage, Ticket, cpu};
use crate::Result;
use crate::graph::{Batch, CacheId, Graph, PAGE, Place, Plan, StateId, Store, Subgraph};

#[derive(Default)]
pub(crate) struct Reference(pub Rounding);

/// What lasts from one batch to the next.
#[derive(Default)]
pub(crate) struct Past {
    /// The key and the value in each written slot of each cache, as storing rounds them.
    caches: HashMap<(CacheId, usize), [Vec<f32>; 2]>,
    /// By slot.
    states: HashMap<(StateId, usize), Vec<f64>>,
}

struct ReferenceStage {
    graph: Graph,
    rounding: Rounding,
    past: Past,
    /// Each has its own memory here, so that a fault in the buffer plan cannot hide.
    values: Vec<Vec<f32>>,
    outputs: Vec<Vec<f32>>,
    counters: Counters,
}

impl Device for Reference {
    fn name(&self) -> String {
        "reference".into()
    }

    fn choice(&self) -> Option<DeviceChoice> {
        Some(DeviceChoice::Reference)
    }

    fn grows(&self) -> bool {
        true
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        let stage = ReferenceStage {
            values: vec![vec![]; plan.graph.shapes.len()],
            graph: plan.graph,
            rounding: self.0,
            past: Past::default(),
            outputs: vec![],
            counters: Counters::default(),
        };
        Box::pin(async { Ok(Box::new(stage) as Box<dyn Stage>) })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        Box::pin(async { cpu::open(None).bandwidth().await })
    }
}

impl Stage for ReferenceStage {
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket> {
        let started = Instant::now();
        let graph = &self.graph;
        let values = &mut self.values;
        for (value, input) in graph.inputs.iter().zip(inputs) {
            values[value.0].clone_from(input);
        }
        for node in subgraph.nodes.iter().map(|&index| &graph.nodes[index]) {
            values[node.output.0] =
                Operands { graph, batch, values, rounding: self.rounding }.evaluate(node, &mut self.past)?;
        }
        self.outputs = subgraph.read.iter().map(|value| values[value.0].clone()).collect();
        self.counters.dispatches += subgraph.nodes.len() as u64;
        self.counters.device_time += started.elapsed();
        Ok(Ticket::default())
    }

    fn finish(&mut self, _: Ticket) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async { Ok(std::mem::take(&mut self.outputs)) })
    }

    fn resize(&mut self, _: usize) -> Pending<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn save(&mut self, Place { store, index }: Place) -> Pending<'_, Vec<u8>> {
        let mut saved = vec![];
        match store {
            Store::Pages(group) => {
                for (slot, widths) in slots(&self.graph, group, index) {
                    let unwritten = widths.map(|width| vec![f32::NAN; width]);
                    saved.extend(bytemuck::cast_slice(
                        &self.past.caches.get(&slot).unwrap_or(&unwritten).concat(),
                    ));
                }
            }
            Store::States => {
                for state in self.graph.used_states() {
                    saved.extend(bytemuck::cast_slice::<_, u8>(&self.past.states[&(state, index as usize)]));
                }
            }
        }
        Box::pin(async { Ok(saved) })
    }

    fn restore<'a>(&'a mut self, Place { store, index }: Place, mut saved: &'a [u8]) -> Pending<'a, ()> {
        match store {
            Store::Pages(group) => {
                for (slot, widths) in slots(&self.graph, group, index) {
                    self.past.caches.insert(slot, widths.map(|width| take(&mut saved, width)));
                }
            }
            Store::States => {
                for state in self.graph.used_states() {
                    self.past
                        .states
                        .insert((state, index as usize), take(&mut saved, self.graph.states[state.0]));
                }
            }
        }
        Box::pin(async { Ok(()) })
    }

    fn kernels(&self, _: &Batch, _: usize) -> Vec<String> {
        vec![Reference::default().name()]
    }

    fn counters(&self) -> Counters {
        self.counters
    }
}

/// A page's slots in every cache of a group, and the widths of each one's key and value.
fn slots(graph: &Graph, group: usize, page: u32) -> impl Iterator<Item = ((CacheId, usize), [usize; 2])> {
    graph.written_caches().filter(move |&id| graph.cache(id).group == group).flat_map(move |id| {
        let widths = graph.cache(id).sizes.map(|size| graph.cache(id).heads * size);
        (0..PAGE).map(move |position| ((id, page as usize * PAGE + position), widths))
    })
}

fn take<T: bytemuck::Pod>(saved: &mut &[u8], count: usize) -> Vec<T> {
    bytemuck::pod_collect_to_vec(saved.split_off(..count * size_of::<T>()).expect("saved by this stage"))
}
