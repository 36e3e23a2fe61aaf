//! The list of stages that a batch passes through.

use std::rc::Rc;

use super::placement::{Placement, Placer};
use super::scheduler::Saved;
use super::{EngineOptions, KernelRun, Model};
use crate::backend::{Counters, Device, Stage};
use crate::error::{Result, ensure, human_bytes};
use crate::graph::{Batch, Capacity, Graph, Memory, Node, Op, Place};
use crate::model::Output;

pub(super) struct Stages {
    pub capacity: Capacity,
    pub parts: Vec<Part>,
    /// While profiling, every kernel that has run.
    pub runs: Option<Vec<KernelRun>>,
}

pub(super) struct Part {
    pub device: Rc<dyn Device>,
    pub stage: Box<dyn Stage>,
    pub graph: Graph,
    pub memory: Memory,
    /// Of the weights that every step reads.
    pub bytes_a_step: u64,
}

impl Stages {
    /// Fits the model to the device, and to less whenever the device runs out of memory all the same.
    pub async fn load(device: Box<dyn Device>, model: &Model, options: &EngineOptions) -> Result<Self> {
        let mut placer = Placer::new(device.into(), model, options);
        let mut budget = placer.budget();
        let mut placement = placer.fit(budget)?;
        loop {
            let (needs, notice) = (placer.needs(&placement), placer.notice(&placement, budget));
            let cap = options.gpu_memory.filter(|_| placer.device.is_gpu()).unwrap_or(u64::MAX);
            ensure!(
                needs <= cap,
                OutOfMemory,
                "the layers on the GPU need {}, and --gpu-memory allows {}. Raise it, or leave out -ngl",
                human_bytes(needs),
                human_bytes(cap)
            );
            let error = match Self::load_placed(placement).await {
                Ok(stages) => {
                    notice.inspect(|notice| tracing::warn!("{notice}"));
                    return Ok(stages);
                }
                Err(error) => error,
            };
            let Ok(Some(device)) = placer.device.after_running_out().await else { return Err(error) };
            tracing::info!("trying again with less: {error}");
            (placer.device, budget) = (device.into(), needs / 4 * 3);
            placement = placer.fit(budget)?;
            if placer.needs(&placement) >= needs {
                return Err(error);
            }
        }
    }

    async fn load_placed(Placement { capacity, plans, .. }: Placement) -> Result<Self> {
        plans.iter().try_for_each(|(device, plan)| device.check_limits(plan))?;
        let mut parts = vec![];
        for (device, plan) in plans {
            let (graph, memory, bytes_a_step) =
                (plan.graph.clone(), device.estimate(&plan), plan.bytes_a_step());
            tracing::info!("{}: {} ops, {memory}", device.name(), graph.nodes.len());
            parts.push(Part { stage: device.load(plan).await?, device, memory, bytes_a_step, graph });
        }
        Ok(Self { capacity, parts, runs: None })
    }

    /// The devices in use, for people to read.
    pub fn name(&self) -> String {
        self.devices().map(|device| device.name()).collect::<Vec<_>>().join(" + ")
    }

    /// Each device once.
    pub fn devices(&self) -> impl Iterator<Item = &dyn Device> {
        self.parts.iter().filter(|part| self.is_first_on_its_device(part)).map(|part| &*part.device)
    }

    fn is_first_on_its_device(&self, part: &Part) -> bool {
        let first = self.parts.iter().find(|other| Rc::ptr_eq(&other.device, &part.device));
        first.is_some_and(|first| std::ptr::eq(first, part))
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
            // A back end may leave a cache's write to the attention that follows it.
            let needed = |node: &Node| {
                node.op.has_effect() || matches!(node.op, Op::Attention(_)) || read.contains(&node.output)
            };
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
        // A GPU counts for all its stages together.
        let counting =
            self.parts.iter().filter(|part| !part.device.is_gpu() || self.is_first_on_its_device(part));
        counting.fold(Counters::default(), |sum, part| sum + part.stage.counters())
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
