//! Generation: requests go in, and each step gives events.

mod bench;
mod chat;
mod diagnosis;
mod model;
mod options;

mod reply;
mod request;
mod sampler;
mod scheduler;
mod stages;

pub use self::bench::{BenchOptions, BenchReport};
pub use self::diagnosis::{Diagnosis, doctor, verify};
pub use self::model::{Model, ModelOptions};
pub use self::options::EngineOptions;
use self::reply::{Prediction, Reply};
pub use self::request::{Event, FinishReason, Logprob, Request, RequestId, Ticket};
pub use self::sampler::Sampling;
use self::scheduler::Scheduler;
use self::stages::Stages;
use crate::backend::self_test;
use crate::{Result, random};

/// A model on a device, serving requests. It stays on the thread that made it, and needs no async runtime.
pub struct Engine {
    model: Model,
    stages: Stages,
    scheduler: Scheduler<Reply>,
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
        let scheduler = Scheduler::new(stages.capacity, &model.network().graph.windows);
        Ok(Self { model: model.clone(), stages, scheduler, submitted: 0 })
    }

    /// The devices in use, for people to read.
    pub fn device(&self) -> String {
        self.stages.parts.iter().map(|part| part.device.name()).collect::<Vec<_>>().join(" + ")
    }

    /// Checks a request and queues it.
    pub fn submit(&mut self, request: Request) -> Result<Ticket> {
        let seed = request.seed.map_or_else(random::fresh_seed, Ok)?;
        let ticket = Ticket { id: RequestId(self.submitted), seed };
        let prompt = request.prompt.clone();
        self.scheduler.add(prompt, Reply::new(&self.model, self.stages.capacity.context, ticket, request)?);
        self.submitted += 1;
        Ok(ticket)
    }

    /// Drops a request and frees its pages. It gets no more events.
    pub fn cancel(&mut self, request: RequestId) {
        self.scheduler.remove(|reply| reply.id == request);
    }

    /// Whether every request has ended.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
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
        let network = self.model.network();
        let (ranked_width, vocabulary) = (network.graph.width(network.graph.outputs[0]), network.vocabulary);
        let all_logits = step.outputs.iter().any(|&index| {
            let sequence = &self.scheduler.running[index];
            sequence.state.candidates_needed(&sequence.tokens).min(vocabulary) > ranked_width / 2
        });
        let outputs = self.stages.run(&step.batch, 1 + usize::from(all_logits)).await;
        let outputs = outputs.inspect_err(|_| self.scheduler.remove(|_| true))?;
        self.scheduler.commit(&step);

        let mut events = vec![];
        for (row, &index) in step.outputs.iter().enumerate() {
            let ranked = &outputs[0][row * ranked_width..][..ranked_width];
            let logits = outputs.get(1).map(|logits| &logits[row * vocabulary..][..vocabulary]);
            let sequence = &mut self.scheduler.running[index];
            sequence.state.advance(
                &self.model,
                &mut sequence.tokens,
                Prediction { ranked, logits },
                &mut events,
            );
        }
        self.scheduler.remove(|reply| reply.done);
        Ok(events)
    }
}
