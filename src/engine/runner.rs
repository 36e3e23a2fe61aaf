//! A model's stages, with the scheduler that knows what they remember.

use super::growth::Growth;
use super::scheduler::{Layout, Scheduler, Step};
use super::stages::Stages;
use super::{EngineOptions, Model};
use crate::graph::Output;
use crate::{Result, Runtime};

pub(crate) struct Runner<T> {
    pub stages: Stages,
    pub scheduler: Scheduler<T>,
    pub(super) layout: Layout,
    pub(super) growth: Growth,
}

impl<T> Runner<T> {
    pub async fn load(runtime: &Runtime, model: &Model, options: &EngineOptions) -> Result<Self> {
        let stages = if options.is_spread() {
            Stages::spread(runtime, model, options, true).await?
        } else {
            let graph = options.graph(model);
            let capacity = options.capacity(model)?;
            let mut device = options.open_device(runtime, model).await?;
            if options.unchecked {
                device.trust();
            } else {
                let _announced = Stages::announce(runtime, &*device, model, options)?;
                device = runtime.proven(device, &graph, capacity, options.threads).await;
            }
            Stages::load(runtime, device, model, options).await?
        };
        Ok(Self::on(runtime, stages, model, options))
    }

    pub fn on(runtime: &Runtime, stages: Stages, model: &Model, options: &EngineOptions) -> Self {
        let layout = options.layout(model, stages.capacity, stages.pool_pages);
        Self { stages, scheduler: Scheduler::new(&layout), layout, growth: Growth::new(runtime, options) }
    }

    /// Forgets every sequence and every prefix.
    pub async fn reset(&mut self) {
        self.stages.abandon().await;
        self.scheduler = Scheduler::new(&self.layout);
    }

    pub async fn run(&mut self, step: &Step, wanted: &[Output]) -> Result<Vec<Vec<f32>>> {
        self.transfer().await?;
        self.stages.run(&step.batch, wanted).await
    }

    pub async fn commit(&mut self, step: &Step) -> Result<()> {
        self.scheduler.commit(step);
        self.transfer().await
    }

    /// Makes the copies between devices and host that the scheduler counts on.
    pub async fn transfer(&mut self) -> Result<()> {
        let memory = &mut self.scheduler.memory;
        for (place, label) in std::mem::take(&mut memory.saves) {
            memory.archive.insert(label, self.stages.save(place).await?);
        }
        for (place, saved) in std::mem::take(&mut memory.restores) {
            self.stages.restore(place, &saved).await?;
        }
        Ok(())
    }
}
