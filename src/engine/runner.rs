//! A model's stages, with the scheduler that knows what they remember.

use super::scheduler::{Layout, Saved, Scheduler, Step};
use super::stages::Stages;
use super::{EngineOptions, Model};
use crate::Result;
use crate::backend::self_test;
use crate::graph::Output;
use crate::graph::Place;

pub(super) struct Runner<T> {
    pub stages: Stages,
    pub scheduler: Scheduler<T>,
    layout: Layout,
}

impl<T> Runner<T> {
    pub async fn load(model: &Model, options: &EngineOptions) -> Result<Self> {
        let stages = if options.is_spread() {
            Stages::spread(model, options, true).await?
        } else {
            let (graph, capacity) = (options.graph(model), options.capacity(model)?);
            let mut device = options.open_device(model).await?;
            if options.unchecked {
                device.trust();
            } else {
                device = self_test::proven(device, &graph, capacity, options.threads).await;
            }
            Stages::load(device, model, options).await?
        };
        let layout = options.layout(model, stages.capacity);
        Ok(Self { stages, scheduler: Scheduler::new(&layout), layout })
    }

    /// Forgets every sequence and every prefix.
    pub fn reset(&mut self) {
        self.stages.flights.clear();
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

    /// Copies of some running sequences' recurrent states, which cannot otherwise go back after a draft.
    pub async fn save_states(&mut self, sequences: Vec<usize>) -> Result<Vec<(Place, Saved)>> {
        self.transfer().await?;
        let mut states = vec![];
        for index in sequences.into_iter().filter(|_| self.layout.recurrent) {
            let slot = self.scheduler.running[index].slot();
            states.push((slot, self.stages.save(slot).await?));
        }
        Ok(states)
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
