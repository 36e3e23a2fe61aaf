//! The list of stages that a batch passes through.

use super::scheduler::Saved;
use super::{EngineOptions, Model};
use crate::Result;
use crate::backend::{Counters, Device, Stage, cpu};
use crate::graph::{Batch, Capacity, Graph, Memory, Node, Place, Plan, Shape};
use crate::model::Output;

pub(super) struct Stages {
    pub capacity: Capacity,
    pub parts: Vec<Part>,
}

pub(super) struct Part {
    pub device: Box<dyn Device>,
    pub stage: Box<dyn Stage>,
    pub graph: Graph,
    pub memory: Memory,
    /// Of the weights that every step reads.
    pub bytes_a_step: u64,
}

impl Stages {
    pub async fn load(device: Box<dyn Device>, model: &Model, options: &EngineOptions) -> Result<Self> {
        let mut capacity = options.capacity(model)?;
        let (graph, layers) = (model.network().graph.clone(), model.network().layers);

        let placed = match options.gpu_layers.filter(|&count| device.is_gpu() && count < layers) {
            None => vec![(device, graph)],

            Some(count) => {
                let (first, last) = graph.split(layers - count);
                vec![(cpu::open(options.threads), first), (device, last)]
            }
        };
        let placed: Vec<_> = placed.into_iter().map(|(device, graph)| (device, graph.fused())).collect();
        for (device, graph) in &placed {
            let shapes = graph.nodes.iter().map(|node| graph.shape(node.output));
            let token_bytes = |shape: Shape| 4 * shape.rows.count(1, 0) * shape.width.next_multiple_of(4);
            let fitting = device.value_limit() / shapes.map(token_bytes).fold(4, usize::max) as u64;
            capacity.tokens = (capacity.tokens as u64).min(fitting).max(1) as usize;
        }
        let mut parts = vec![];
        for (device, graph) in placed {
            let plan = Plan::new(graph.clone(), capacity);
            let (memory, bytes_a_step) = (device.estimate(&plan), plan.bytes_a_step());
            tracing::info!("{}: {} ops, {memory}", device.name(), plan.graph.nodes.len());
            parts.push(Part { stage: device.load(plan).await?, device, memory, bytes_a_step, graph });
        }
        Ok(Self { capacity, parts })
    }

    /// Gives the `wanted` outputs of the model, and runs nothing that comes after the last of them.
    pub async fn run(&mut self, batch: &Batch, wanted: &[Output]) -> Result<Vec<Vec<f32>>> {
        let (last, others) = self.parts.split_last_mut().expect("there is a stage");
        let mut values = vec![];
        for Part { stage, graph, .. } in others {
            stage.submit(batch, &values, 0..graph.nodes.len(), &graph.outputs)?;
            values = stage.finish().await?;
        }
        let read: Vec<_> = wanted.iter().map(|&output| last.graph.outputs[output as usize]).collect();
        let needed = |node: &Node| node.op.has_effect() || read.contains(&node.output);
        let end = last.graph.nodes.iter().rposition(needed).map_or(0, |index| index + 1);
        last.stage.submit(batch, &values, 0..end, &read)?;
        last.stage.finish().await
    }

    pub async fn save(&mut self, place: Place) -> Result<Saved> {
        let mut saved = vec![];
        for part in &mut self.parts {
            saved.push(part.stage.save(place).await?);
        }
        Ok(saved.into())
    }

    pub async fn restore(&mut self, place: Place, saved: &Saved) -> Result<()> {
        for (part, bytes) in self.parts.iter_mut().zip(saved.iter()) {
            part.stage.restore(place, bytes).await?;
        }
        Ok(())
    }

    pub fn counters(&self) -> Counters {
        self.parts.iter().fold(Counters::default(), |sum, part| sum + part.stage.counters())
    }
}
