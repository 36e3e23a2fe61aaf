//! Drafts with a smaller model.
//!
//! It samples with the reply's own random numbers, so that it tends to choose what the main model will.

use super::prediction::Prediction;
use super::runner::Runner;
use super::sampler::Sampler;
use super::scheduler::{Sequence, Step};
use super::task::Task;
use super::{EngineOptions, Model, RequestId};
use crate::Runtime;
use crate::error::{Result, ensure};
use crate::graph::Output;

/// A draft ends with a token that the small model finds less likely than this.
const LEAST_PROBABILITY: f32 = 0.5;

pub(super) struct Drafter {
    pub runner: Runner<RequestId>,
    /// The tokens that both models have. Either may pad its vocabulary.
    vocabulary: u32,
}

/// A draft that is still growing.
struct Job<'a> {
    target: &'a mut Sequence<Task>,
    sampler: Sampler,
    /// The target's tokens and its draft.
    history: Vec<u32>,
    limit: usize,
}

impl Drafter {
    pub async fn load(
        runtime: &Runtime,
        main: &Model,
        small: &Model,
        options: &EngineOptions,
    ) -> Result<Self> {
        let sizes = [main, small].map(|model| model.network().vocabulary);
        let alike = match (main.tokenizer(), small.tokenizer()) {
            (Ok(main), Ok(small)) => {
                // Sizes of one family differ in a few added tokens.
                let shared = main.vocabulary_size().min(small.vocabulary_size());
                let differing =
                    (0..shared as u32).filter(|&id| main.token_bytes(id) != small.token_bytes(id));
                differing.count() + sizes[0].abs_diff(sizes[1]) <= shared / 100
            }
            _ => sizes[0] == sizes[1],
        };
        ensure!(
            alike,
            InvalidRequest,
            "the draft model's vocabulary ({} tokens) is not the main model's ({}). Use a small model of the same family",
            sizes[1],
            sizes[0]
        );
        Ok(Self {
            runner: Runner::load(runtime, small, &options.for_drafts(main)).await?,
            vocabulary: sizes[0].min(sizes[1]) as u32,
        })
    }

    pub fn has_failed(&self) -> bool {
        self.runner.stages.devices().any(|device| device.has_failed())
    }

    pub async fn reset(&mut self) {
        self.runner.reset().await;
    }

    /// Gives a draft of at most `limit` tokens to each sequence that could use one and has none.
    pub async fn draft(&mut self, model: &Model, running: &mut [Sequence<Task>], limit: usize) -> Result<()> {
        self.runner.scheduler.remove(|id| running.iter().all(|sequence| sequence.state.id != *id));
        let mut jobs = vec![];
        let limit = limit.min(self.runner.stages.capacity.tokens - 1);
        for target in running.iter_mut().filter(|target| target.draft.is_empty()) {
            let limit = limit.min(target.room_for_draft());
            let known = |&token: &u32| token < self.vocabulary;
            if let Some(sampler) = target.sampler().filter(|_| limit > 0 && target.tokens.iter().all(known)) {
                jobs.push(Job { sampler: sampler.clone(), history: target.tokens.clone(), limit, target });
            }
        }
        jobs.retain(|job| self.follow(job.target));

        let mut growing = vec![];
        while self.runner.scheduler.has_uncomputed_tokens() {
            let step = self.runner.scheduler.schedule(usize::MAX);
            growing.extend(self.extend(model, &step, &mut jobs).await?);
            self.runner.commit(&step).await?;
        }
        while !growing.is_empty() {
            let step = self.runner.scheduler.schedule_drafts(&growing);
            growing = self.extend(model, &step, &mut jobs).await?;
        }
        // Those that are accepted come back as ordinary tokens.
        self.runner.scheduler.drop_drafts();
        self.runner.transfer().await
    }

    /// Brings the small model's sequence up to date, and tells whether it has anything new.
    fn follow(&mut self, target: &Sequence<Task>) -> bool {
        let scheduler = &mut self.runner.scheduler;
        let length = target.tokens.len();
        let Some(own) = scheduler.running.iter_mut().find(|own| own.state == target.state.id) else {
            scheduler.add(target.tokens.clone(), length - 1, target.sharing, target.state.id);
            return true;
        };
        let new = &target.tokens[own.tokens.len()..];
        own.tokens.extend(new);
        own.wanted = length - 1;
        !new.is_empty()
    }

    /// Runs a step, adds a token to each draft that it predicts, and gives those that go on, with that token.
    async fn extend(
        &mut self,
        model: &Model,
        step: &Step,
        jobs: &mut [Job<'_>],
    ) -> Result<Vec<(usize, u32)>> {
        let outputs = self.runner.run(step, &[Output::Ranked]).await?;
        let mut growing = vec![];
        for (row, &(index, _)) in step.outputs.iter().enumerate() {
            let prediction = Prediction::of(&outputs, &[Output::Ranked], step, row);
            let own = &self.runner.scheduler.running[index];
            let Some(job) = jobs.iter_mut().find(|job| job.target.state.id == own.state) else { continue };
            job.sampler.prepare(&job.history, |token| model.spell(token));
            let token =
                prediction.check_logits().ok().and_then(|()| job.sampler.choose(prediction.candidates(0)));
            let Some(token) = token.filter(|&token| token < self.vocabulary) else { continue };
            job.history.push(token);
            job.target.draft.push(token);
            let is_sure = prediction.logprob(token) >= LEAST_PROBABILITY.ln();
            growing.extend((is_sure && job.target.draft.len() < job.limit).then_some((index, token)));
        }
        Ok(growing)
    }
}
