//! Moves batches through the stages, several at once where there are several devices.
//!
//! Every stage takes batches in the order that they were launched. A long step is cut into micro-batches, so that
//! the first stage is on the second of them while the next stage is on the first.

use super::stages::{Part, Stages};
use crate::backend::Subgraph;
use crate::error::{Result, ensure};
use crate::graph::Output;
use crate::graph::{Batch, Node, Op};

/// Fewer tokens would read the weights more often than running side by side makes up for.
const LEAST_MICRO_BATCH: usize = 32;
/// With so many for each stage, stages idle for a fifth of a step at most.
const MICRO_BATCHES_A_STAGE: usize = 4;

/// A micro-batch on its way.
pub(super) struct Flight {
    batch: Batch,
    wanted: Vec<Output>,
    ends_step: bool,
    /// The stage that it waits for, or whose result it waits for.
    part: usize,
    is_running: bool,
    values: Vec<Vec<f32>>,
}

impl Stages {
    /// Gives the `wanted` outputs of the model, and runs nothing that comes after the last of them.
    pub async fn run(&mut self, batch: &Batch, wanted: &[Output]) -> Result<Vec<Vec<f32>>> {
        self.launch(batch, wanted);
        self.land().await
    }

    pub fn launch(&mut self, batch: &Batch, wanted: &[Output]) {
        let tokens = batch.tokens.len();
        let count = if self.depth > 1 && batch.is_divisible() {
            (tokens / LEAST_MICRO_BATCH).clamp(1, MICRO_BATCHES_A_STAGE * self.depth)
        } else {
            1
        };
        for index in 0..count {
            let batch = if count == 1 {
                batch.clone()
            } else {
                batch.part(index * tokens / count..(index + 1) * tokens / count)
            };
            let wanted = if batch.outputs.is_empty() { vec![] } else { wanted.into() };
            self.flights.push_back(Flight {
                batch,
                wanted,
                ends_step: index + 1 == count,
                part: 0,
                is_running: false,
                values: vec![],
            });
        }
    }

    /// Gives the outputs of the oldest step. Later ones get on meanwhile, but no local stage is left in the middle
    /// of a batch.
    pub async fn land(&mut self) -> Result<Vec<Vec<f32>>> {
        let landed = self.try_land().await;
        landed.inspect_err(|_| self.flights.clear())
    }

    async fn try_land(&mut self) -> Result<Vec<Vec<f32>>> {
        let (mut outputs, parts) = (Vec::<Vec<f32>>::new(), self.parts.len());
        loop {
            while let Some(flight) = self.flights.pop_front_if(|flight| flight.part == parts) {
                if outputs.is_empty() {
                    outputs = flight.values;
                } else {
                    outputs.iter_mut().zip(flight.values).for_each(|(all, more)| all.extend(more));
                }
                if flight.ends_step {
                    return Ok(outputs);
                }
            }
            self.start()?;
            if !self.collect().await? {
                self.poll(true)?;
            }
        }
    }

    /// Takes in the workers' news, after waiting for some if asked to. Fails if one has been lost.
    pub fn poll(&mut self, wait: bool) -> Result<()> {
        self.parts.iter_mut().find(|part| part.is_remote).map_or(Ok(()), |part| part.stage.poll(wait))
    }

    /// Starts every flight that has a stage free. The CPU comes last, because its submission is its work.
    fn start(&mut self) -> Result<()> {
        for on_cpu in [false, true] {
            for index in 0..self.parts.len() {
                let is_remote = self.parts[index].is_remote;
                if on_cpu == (is_remote || self.parts[index].device.is_gpu()) {
                    continue;
                }
                let waiting =
                    self.flights.iter_mut().filter(|flight| flight.part == index && !flight.is_running);
                for flight in waiting.take(if is_remote { usize::MAX } else { 1 }) {
                    let last = index + self.parts[index..].iter().take_while(|part| part.forwards).count();
                    let mut route: Vec<_> =
                        (index..=last).map(|part| subgraph(&self.parts, part, &flight.wanted)).collect();
                    let (stage, inputs) = (&mut self.parts[index].stage, std::mem::take(&mut flight.values));
                    if self.runs.is_some() {
                        stage.start_timing()?;
                    }
                    if is_remote {
                        stage.submit_route(&flight.batch, inputs, route)?;
                    } else {
                        let Subgraph { nodes, read } = route.remove(0);
                        stage.submit(&flight.batch, &inputs, nodes, &read)?;
                    }
                    (flight.part, flight.is_running) = (last, true);
                }
            }
        }
        Ok(())
    }

    /// Finishes what runs here, and what has come back from elsewhere. Tells whether there was any.
    async fn collect(&mut self) -> Result<bool> {
        self.poll(false)?;
        let mut any = false;
        for index in 0..self.flights.len() {
            let at = self.flights[index].part;
            if !self.flights[index].is_running || !self.parts[at].stage.has_finished() {
                continue;
            }
            let (values, flight) = (self.parts[at].stage.finish().await?, &mut self.flights[index]);
            if self.parts[at].is_remote {
                ensure_expected(
                    &self.parts[at],
                    &subgraph(&self.parts, at, &flight.wanted),
                    &flight.batch,
                    &values,
                )?;
            }
            if let Some(runs) = &mut self.runs {
                self.parts[at].add_runs(&flight.batch, runs).await?;
            }
            (flight.values, flight.part, flight.is_running, any) = (values, at + 1, false, true);
        }
        Ok(any)
    }
}

fn subgraph(parts: &[Part], index: usize, wanted: &[Output]) -> Subgraph {
    let graph = &parts[index].graph;
    let read: Vec<_> = match index + 1 == parts.len() {
        true => wanted.iter().filter_map(|&output| graph.output(output)).collect(),
        false => graph.outputs.clone(),
    };
    // A back end may leave a cache's write to the attention that follows it.
    let needed = |node: &Node| {
        node.op.has_effect() || matches!(node.op, Op::Attention(_)) || read.contains(&node.output)
    };
    Subgraph { nodes: 0..graph.nodes.iter().rposition(needed).map_or(0, |index| index + 1), read }
}

fn ensure_expected(part: &Part, subgraph: &Subgraph, batch: &Batch, values: &[Vec<f32>]) -> Result<()> {
    let shapes = subgraph.read.iter().map(|&value| part.graph.shape(value));
    ensure!(
        values.iter().map(Vec::len).eq(shapes.map(|shape| batch.length(shape))),
        Device,
        "{} gave a result of the wrong size. Install one build on every machine",
        part.device.name()
    );
    Ok(())
}
