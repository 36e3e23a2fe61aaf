//! The back end that defines what each op means.

mod ops;
mod recurrent;

use std::collections::HashMap;

pub(crate) use self::ops::Operands;
use half::f16;
use web_time::Instant;

use super::{Counters, Device, Pending, Stage, cpu};
use crate::Result;
use crate::graph::{Batch, CacheId, Graph, Plan, StateId};

pub(crate) struct Reference;

/// What lasts from one batch to the next.
#[derive(Default)]
pub(crate) struct Past {
    /// The key and the value in each written slot of each cache.
    caches: HashMap<(CacheId, usize), [Vec<f16>; 2]>,
    /// By seat.
    states: HashMap<(StateId, usize), Vec<f64>>,
}

struct ReferenceStage {
    graph: Graph,
    past: Past,
    outputs: Vec<Vec<f32>>,
    counters: Counters,
}

impl Device for Reference {
    fn name(&self) -> String {
        "reference".into()
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        let stage = ReferenceStage {
            graph: plan.graph,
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
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], outputs: usize) -> Result<()> {
        let started = Instant::now();
        let graph = &self.graph;
        // Every value has its own memory here, so that a fault in the buffer plan cannot hide.
        let mut values = vec![vec![]; graph.shapes.len()];
        for (value, input) in graph.inputs.iter().zip(inputs) {
            values[value.0].clone_from(input);
        }
        for node in &graph.nodes {
            values[node.output.0] =
                Operands { graph, batch, values: &values }.evaluate(node, &mut self.past)?;
        }
        self.outputs = graph.outputs[..outputs].iter().map(|value| values[value.0].clone()).collect();
        self.counters.dispatches += graph.nodes.len() as u64;
        self.counters.device_time += started.elapsed();
        Ok(())
    }

    fn finish(&mut self) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async { Ok(std::mem::take(&mut self.outputs)) })
    }

    fn counters(&self) -> Counters {
        self.counters
    }
}
