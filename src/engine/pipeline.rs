//! Moves batches through the stages, several at once where there are several devices.
//!
//! Every stage takes batches in the order that they were launched. A long step is cut into micro-batches, so that
//! the first stage is on the second of them while the next stage is on the first.

use std::rc::Rc;

use super::stages::{Part, Stages};
use crate::backend::Ticket;
use crate::error::{Result, ensure};
use crate::graph::{Batch, Output, Subgraph};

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
    state: State,
}

enum State {
    /// With the values for its next stage, or after the last, with the outputs.
    Waiting(Vec<Vec<f32>>),
    Local(Ticket),
    Remote,
}

impl Stages {
    /// Gives the `wanted` outputs of the model, and runs nothing that they do not need.
    pub async fn run(&mut self, batch: &Batch, wanted: &[Output]) -> Result<Vec<Vec<f32>>> {
        self.launch(batch, wanted);
        self.complete().await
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
                state: State::Waiting(vec![]),
            });
        }
    }

    /// Gives the outputs of the oldest step. Later ones get on meanwhile. After an error, [`Self::abandon`] them.
    pub async fn complete(&mut self) -> Result<Vec<Vec<f32>>> {
        let mut outputs = Vec::<Vec<f32>>::new();
        let parts = self.parts.len();
        loop {
            while let Some(flight) = self.flights.pop_front_if(|flight| flight.part == parts) {
                let State::Waiting(values) = flight.state else { unreachable!("it is past the last stage") };
                if outputs.is_empty() {
                    outputs = values;
                } else {
                    outputs.iter_mut().zip(values).for_each(|(all, more)| all.extend(more));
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

    /// The tokens that the device picked for the oldest step.
    pub async fn picked(&mut self) -> Result<Vec<u32>> {
        let State::Local(ticket) = &self.flights[0].state else {
            unreachable!("it starts with the one before it")
        };
        self.parts[0].stage.picked(ticket).await
    }

    /// Takes in the workers' news, after waiting for some if asked to. Fails if one has been lost.
    pub fn poll(&self, wait: bool) -> Result<()> {
        self.parts.iter().find_map(|part| part.device.router()).map_or(Ok(()), |router| router.poll(wait))
    }

    /// Forgets every step, once the stages here have finished theirs.
    pub async fn abandon(&mut self) {
        for flight in std::mem::take(&mut self.flights) {
            if let State::Local(ticket) = flight.state {
                _ = self.parts[flight.part].stage.finish(ticket).await;
            }
        }
    }

    /// Starts every flight that has a stage free. The CPU comes last, because its submission is its work.
    fn start(&mut self) -> Result<()> {
        for on_cpu in [false, true] {
            for index in 0..self.parts.len() {
                let device = self.parts[index].device.clone();
                if on_cpu == (device.router().is_some() || device.is_gpu()) {
                    continue;
                }
                let at_once = if device.router().is_some() {
                    usize::MAX
                } else {
                    1 + usize::from(self.capacity.overlaps)
                };
                for flight in self.flights.iter_mut().filter(|flight| flight.part == index).take(at_once) {
                    let State::Waiting(inputs) = &mut flight.state else { continue };
                    let inputs = std::mem::take(inputs);
                    if self.runs.is_some() {
                        self.parts[index].stage.start_timing()?;
                    }
                    let Some(router) = device.router() else {
                        let subgraph = subgraph(&mut self.parts, index, &flight.wanted);
                        flight.state = State::Local(self.parts[index].stage.submit(
                            &flight.batch,
                            &inputs,
                            &subgraph,
                        )?);
                        continue;
                    };
                    flight.part += self.parts[index..].iter().take_while(|part| part.forwards).count();
                    let route = (index..=flight.part)
                        .map(|part| Subgraph::clone(&subgraph(&mut self.parts, part, &flight.wanted)));
                    router.send(&flight.batch, inputs, route.collect())?;
                    flight.state = State::Remote;
                }
            }
        }
        Ok(())
    }

    /// Finishes the oldest batch of each stage here, and what has come back from elsewhere. Tells whether there was any.
    async fn collect(&mut self) -> Result<bool> {
        self.poll(false)?;
        // For each stage: whether one of its flights stays where it is, and so all after that.
        let mut is_held = vec![false; self.parts.len()];
        let mut any = false;
        for flight in self.flights.iter_mut() {
            let at = flight.part;
            if matches!(flight.state, State::Waiting(_)) || is_held[at] {
                continue;
            }
            let values = match std::mem::replace(&mut flight.state, State::Remote) {
                State::Local(ticket) => {
                    is_held[at] = true;
                    self.parts[at].stage.finish(ticket).await?
                }
                _ => {
                    let Some(values) = self.parts[at].device.router().and_then(|router| router.take_result())
                    else {
                        is_held[at] = true;
                        continue;
                    };
                    let subgraph = subgraph(&mut self.parts, at, &flight.wanted);
                    ensure_expected(&self.parts[at], &subgraph, &flight.batch, &values)?;
                    values
                }
            };
            if let Some(runs) = &mut self.runs {
                self.parts[at].add_runs(&flight.batch, runs).await?;
            }
            flight.state = State::Waiting(values);
            flight.part += 1;
            any = true;
        }
        Ok(any)
    }
}

/// What a stage runs when these outputs of the model are wanted.
fn subgraph(parts: &mut [Part], index: usize, wanted: &[Output]) -> Rc<Subgraph> {
    let is_last = index + 1 == parts.len();
    let Part { graph, subgraphs, .. } = &mut parts[index];
    let read = match is_last {
        true => {
            wanted.iter().map(|&output| graph.output(output).expect("requests suit their model")).collect()
        }
        false => graph.outputs.clone(),
    };
    subgraphs.entry(read).or_insert_with_key(|read| Rc::new(graph.subgraph(read.clone()))).clone()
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
