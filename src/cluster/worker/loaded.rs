//! A stage that takes its orders from the network, and checks each first.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use pollster::block_on;

use super::checks;
use crate::Result;
use crate::backend::Stage;
use crate::cluster::payloads::{Load, Step};
use crate::graph::{Batch, CacheType, Capacity, Graph, Place, Plan, Subgraph};
use crate::model::Network;

/// A kind of step that took less runs in one piece from then on.
const QUICK: Duration = Duration::from_millis(500);

pub(super) struct Loaded {
    plan: Plan,
    pub stage: Box<dyn Stage>,
    vocabulary: usize,
    /// Counts of tokens, rounded up to a power of two.
    quick: HashSet<usize>,
    latest: checks::Progress,
}

/// The layers that `load` asks for, as they are and as a plan.
pub(super) fn plan(network: &Network, load: &Load) -> Result<(Graph, Plan)> {
    checks::load(load, network.layers)?;
    let types =
        load.quantized_cache.map(|quantized| if quantized { CacheType::Q8_0 } else { CacheType::F16 });
    let mut graph = network.graph.clone();
    graph.store_caches_as(types);
    let part = graph.layers(load.layers.clone());
    Ok((part.clone(), Plan::new(part.fused(), Capacity { overlaps: false, ..load.capacity })))
}

impl Loaded {
    pub fn new(plan: Plan, stage: Box<dyn Stage>, vocabulary: usize) -> Self {
        Self { plan, stage, vocabulary, quick: HashSet::new(), latest: Default::default() }
    }

    pub fn kernels(&self, batch: &Batch, node: usize) -> Result<Vec<String>> {
        checks::batch(batch, &self.plan, self.vocabulary)?;
        if node >= self.plan.graph.nodes.len() {
            return Err(checks::refusal("there is no such op"));
        }
        Ok(self.stage.kernels(batch, node))
    }

    pub fn save(&mut self, place: Place) -> Result<Vec<u8>> {
        checks::place(place, &self.plan)?;
        block_on(self.stage.save(place))
    }

    pub fn restore(&mut self, place: Place, saved: &[u8]) -> Result<()> {
        // Only the stage knows the size of a place.
        if self.save(place)?.len() != saved.len() {
            return Err(checks::refusal("a saved page or state has the wrong size"));
        }
        block_on(self.stage.restore(place, saved))
    }

    /// Runs the step's first subgraph, and calls `pulse` before each part of it.
    pub fn run(&mut self, Step { batch, inputs, route }: &Step, pulse: impl Fn()) -> Result<Vec<Vec<f32>>> {
        let Self { plan, stage, vocabulary, quick, latest } = self;
        let Some(subgraph) = route.first() else { return Err(checks::refusal("a step has no route")) };
        checks::batch(batch, plan, *vocabulary)?;
        checks::inputs(inputs, batch, subgraph, plan)?;
        latest.advance(batch, subgraph, plan).inspect_err(|_| *latest = Default::default())?;

        // Op by op, unless it is known to be quick, so that a slow device can be told from a hung one.
        let started = Instant::now();
        let kind = batch.tokens.len().next_power_of_two();
        let singly = if quick.contains(&kind) { 0 } else { subgraph.nodes.len().saturating_sub(1) };
        let mut continues = subgraph.continues;
        let mut run = |nodes: &[usize], read| {
            pulse();
            let part =
                Subgraph { nodes: nodes.into(), read, continues: std::mem::replace(&mut continues, true) };
            block_on(stage.run(batch, inputs, &part))
        };
        subgraph.nodes[..singly].chunks(1).try_for_each(|node| run(node, vec![]).map(drop))?;
        let values = run(&subgraph.nodes[singly..], subgraph.read.clone())?;
        _ = if started.elapsed() < QUICK { quick.insert(kind) } else { quick.remove(&kind) };
        Ok(values)
    }
}
