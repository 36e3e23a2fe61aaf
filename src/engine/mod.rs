//! Generation: requests go in, and each step gives events.

mod bench;
mod chat;
mod diagnosis;
mod embedding;
mod event;
mod model;
mod options;
mod prediction;
mod profile;
mod reply;
mod request;
mod sampler;
mod scheduler;
mod stages;
mod task;

pub use self::bench::{BenchOptions, BenchReport};
pub use self::diagnosis::{Diagnosis, doctor, verify};
pub use self::embedding::Pooling;
pub use self::event::{EngineStats, Event, FinishReason, Logprob, RequestId, Ticket};
pub use self::model::{Model, ModelOptions};
pub use self::options::EngineOptions;
use self::prediction::Prediction;
pub use self::profile::KernelRun;
pub use self::request::Request;
pub use self::sampler::Sampling;
use self::scheduler::{Layout, Scheduler, Step};
use self::stages::Stages;
use self::task::Task;
use crate::backend::self_test;
use crate::model::Output;
use crate::{Result, random};

/// A model on a device, serving requests. It stays on the thread that made it, and needs no async runtime.
pub struct Engine {
    model: Model,
    stages: Stages,
    layout: Layout,
    scheduler: Scheduler<Task>,
    submitted: u64,
}

impl Engine {
    /// Opens the device and loads the weights onto it. A GPU first proves the kernels that the model needs,
    /// and is replaced, with a warning in the log, if it cannot.
    pub async fn new(model: &Model, options: &EngineOptions) -> Result<Self> {
        let (graph, capacity) = (&model.network().graph, options.capacity(model)?);
        let device = options.open_device().await?;
        let device = self_test::proven(device, graph, capacity, options.threads).await;
        let stages = Stages::load(device, model, options).await?;
        let layout = options.layout(model, stages.capacity);
        Ok(Self { model: model.clone(), stages, scheduler: Scheduler::new(&layout), layout, submitted: 0 })
    }

    /// The devices in use, for people to read.
    pub fn device(&self) -> String {
        self.stages.parts.iter().map(|part| part.device.name()).collect::<Vec<_>>().join(" + ")
    }

    /// Checks a request and queues it.
    pub fn submit(&mut self, request: Request) -> Result<Ticket> {
        let seed = request.seed.map_or_else(random::fresh_seed, Ok)?;
        let ticket = Ticket { id: RequestId(self.submitted), seed };
        let (task, wanted) = Task::new(&self.model, self.stages.capacity.context, ticket, &request)?;
        self.scheduler.add(request.prompt, wanted, request.reuse_prefix, task);
        self.submitted += 1;
        Ok(ticket)
    }

    /// Drops a request and frees its pages. It gets no more events.
    pub fn cancel(&mut self, request: RequestId) {
        self.scheduler.remove(|task| task.id == request);
    }

    /// Whether every request has ended.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    /// Its load, and the state of its caches.
    pub fn stats(&self) -> EngineStats {
        let Scheduler { memory, running, waiting, preemptions, .. } = &self.scheduler;
        let (pages, pages_in_use) = memory.page_counts();
        EngineStats {
            running: running.len(),
            waiting: waiting.len(),
            pages,
            pages_in_use,
            cached_bytes: memory.archive.bytes(),
            preemptions: *preemptions,
        }
    }

    /// Runs one batch. A step within a long prompt gives no events.
    ///
    /// An error means that the device failed, and ends every request.
    pub async fn step(&mut self) -> Result<Vec<Event>> {
        self.step_within(self.stages.capacity.tokens).await
    }

    async fn step_within(&mut self, tokens: usize) -> Result<Vec<Event>> {
        if self.is_idle() {
            return Ok(vec![]);
        }
        let step = self.scheduler.schedule(tokens);
        let mut wanted = vec![];
        for &(index, position) in &step.outputs {
            wanted.extend(self.scheduler.running[index].prepare(&self.model, position));
        }
        wanted.sort_unstable();
        wanted.dedup();
        let outputs = self.run(&step, &wanted).await;
        // After a failure, nothing on the device can be trusted.
        let outputs = outputs.inspect_err(|_| self.scheduler = Scheduler::new(&self.layout))?;

        let mut events = vec![];
        for (row, &(index, position)) in step.outputs.iter().enumerate() {
            let [ranked, logits, hidden] = [Output::Ranked, Output::Logits, Output::Hidden].map(|output| {
                let Ok(all) = wanted.binary_search(&output).map(|found| &outputs[found]) else {
                    return &[][..];
                };
                let width = all.len() / step.outputs.len();
                &all[row * width..][..width]
            });
            let prediction = Prediction { position, ranked, logits, hidden };
            self.scheduler.running[index].advance(&self.model, prediction, &mut events);
        }
        self.scheduler.remove(|task| task.done);
        Ok(events)
    }

    async fn run(&mut self, step: &Step, wanted: &[Output]) -> Result<Vec<Vec<f32>>> {
        self.transfer().await?;
        let outputs = self.stages.run(&step.batch, wanted).await?;
        self.scheduler.commit(step);
        self.transfer().await?;
        Ok(outputs)
    }

    /// Makes the copies between devices and host that the scheduler counts on.
    async fn transfer(&mut self) -> Result<()> {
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
