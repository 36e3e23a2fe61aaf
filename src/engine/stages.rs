//! The list of stages that a batch passes through.

use super::scheduler::Saved;
use super::{EngineOptions, KernelRun, Model};
use crate::Result;
use crate::backend::{Counters, Device, Stage, cpu};
use crate::graph::{Batch, Capacity, Graph, Memory, Node, Place, Plan, Shape};
use crate::model::Output;

pub(super) struct Stages {
    pub capacity: Capacity,
    pub parts: Vec<Part>,
    /// While profiling, every kernel that has run.
    pub runs: Option<Vec<KernelRun>>,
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
        let (graph, layers) = (options.graph(model), model.network().layers);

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
        Ok(Self { capacity, parts, runs: None })
    }

    /// Gives the `wanted` outputs of the model, and runs nothing that comes after the last of them.
    pub async fn run(&mut self, batch: &Batch, wanted: &[Output]) -> Result<Vec<Vec<f32>>> {
        let (mut values, last) = (vec![], self.parts.len() - 1);
        for (index, part) in self.parts.iter_mut().enumerate() {
            let graph = &part.graph;
            let read: Vec<_> = match index == last {
                true => wanted.iter().map(|&output| graph.outputs[output as usize]).collect(),
                false => graph.outputs.clone(),
            };
            let needed = |node: &Node| node.op.has_effect() || read.contains(&node.output);
            let end = graph.nodes.iter().rposition(needed).map_or(0, |index| index + 1);
            if self.runs.is_some() {
                part.stage.start_timing()?;
            }
            part.stage.submit(batch, &values, 0..end, &read)?;
            values = part.stage.finish().await?;
            if let Some(runs) = &mut self.runs {
                part.add_runs(batch, runs).await?;
            }
        }
        Ok(values)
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

impl Part {
    /// Steps lie end to end, without the host's time between them.
    async fn add_runs(&mut self, batch: &Batch, runs: &mut Vec<KernelRun>) -> Result<()> {
        let origin = runs.last().map(|run| run.start + run.duration).unwrap_or_default();
        for timings in self.stage.timings().await?.chunk_by(|a, b| a.node == b.node) {
            let node = &self.graph.nodes[timings[0].node];
            let layer = format!(".{}.", node.layer);
            let bytes = self.graph.bytes_touched(node, batch) / timings.len() as u64;
            runs.extend(timings.iter().map(|timing| KernelRun {
                prefill: false,
                device: self.device.name(),
                op: node.op.to_string().replace(&layer, ".*."),
                layer: node.layer,
                kernel: timing.kernel.clone(),
                start: origin + timing.start,
                duration: timing.duration,
                bytes,
            }));
        }
        Ok(())
    }
}
