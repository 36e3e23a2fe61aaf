//! The back end that defines what each op means.

mod ops;
mod recurrent;

use std::collections::HashMap;
use std::ops::Range;

pub(crate) use self::ops::Operands;
use half::f16;
use web_time::Instant;

use super::{Counters, Device, Pending, Stage, cpu};
use crate::Result;
use crate::graph::{Batch, CacheId, Graph, Plan, StateId, ValueId};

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
    /// Each has its own memory here, so that a fault in the buffer plan cannot hide.
    values: Vec<Vec<f32>>,
    outputs: Vec<Vec<f32>>,
    counters: Counters,
}

impl Device for Reference {
    fn name(&self) -> String {
        "reference".into()
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        let stage = ReferenceStage {
            values: vec![vec![]; plan.graph.shapes.len()],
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
    fn submit(
        &mut self,
        batch: &Batch,
        inputs: &[Vec<f32>],
        nodes: Range<usize>,
        read: &[ValueId],
    ) -> Result<()> {
        let started = Instant::now();
        let (graph, values) = (&self.graph, &mut self.values);
        for (value, input) in graph.inputs.iter().zip(inputs) {
            values[value.0].clone_from(input);
        }
        for node in &graph.nodes[nodes.clone()] {
            values[node.output.0] = Operands { graph, batch, values }.evaluate(node, &mut self.past)?;
        }
        self.outputs = read.iter().map(|value| values[value.0].clone()).collect();
        self.counters.dispatches += nodes.len() as u64;
        self.counters.device_time += started.elapsed();
        Ok(())
    }

    fn finish(&mut self) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async { Ok(std::mem::take(&mut self.outputs)) })
    }

    fn kernels(&self, _: &Batch, _: usize) -> Vec<String> {
        vec![Reference.name()]
    }

    fn counters(&self) -> Counters {
        self.counters
    }
}
