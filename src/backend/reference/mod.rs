//! The back end that defines what each op means.

mod ops;

use std::collections::HashMap;

use half::f16;
use web_time::Instant;

use super::{Counters, Device, Pending, Stage, cpu};
use crate::Result;
use crate::graph::{Batch, CacheId, Graph, Plan};

pub(crate) struct Reference;

/// The key and the value in each written slot of each cache.
type Caches = HashMap<(CacheId, usize), [Vec<f16>; 2]>;

struct ReferenceStage {
    graph: Graph,
    caches: Caches,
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
            caches: Caches::new(),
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
                ops::Operands { graph, batch, values: &values }.evaluate(node, &mut self.caches)?;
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
