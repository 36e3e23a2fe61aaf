//! Runs requests through the public API.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod fixture;
mod skip;

use std::collections::HashMap;

pub use fixture::{Case, Fixture, fixture_path, further_kinds_of_memory, kinds_of_memory};
use pollster::block_on;
use sconce::{DeviceChoice, Engine, EngineOptions, Event, FinishReason, Logprob, Model, Request, RequestId};

pub const GPU: DeviceChoice = DeviceChoice::Gpu(0);

/// Makes `NAME::reference`, `NAME::cpu`, `NAME::gpu` and `NAME::cuda` tests of each `fn NAME(DeviceChoice)`.
macro_rules! on_every_device {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn reference() {
                super::$name(sconce::DeviceChoice::Reference);
            }

            #[test]
            fn cpu() {
                super::$name(sconce::DeviceChoice::Cpu);
            }

            #[test]
            fn gpu() {
                if $crate::common::gpu_or_skip() {
                    super::$name($crate::common::GPU);
                }
            }

            #[cfg(feature = "cuda")]
            #[test]
            fn cuda() {
                let cuda = sconce::DeviceChoice::Cuda(0);
                if $crate::common::opens_or_skip(cuda, "CUDA is missing") {
                    super::$name(cuda);
                }
            }
        }
    )+};
}
pub(crate) use on_every_device;

pub fn gpu_or_skip() -> bool {
    opens_or_skip(GPU, skip::NO_ADAPTER)
}

/// Whether the device is there, by the `words` of its error. Any other failure is left for the test to meet.
pub fn opens_or_skip(device: DeviceChoice, words: &str) -> bool {
    let engine = block_on(Engine::new(&Fixture::named("yarn").gguf(), &options(device)));
    let missing = engine.is_err_and(|error| error.to_string().contains(words));
    if missing {
        skip::skip(words);
    }
    !missing
}

pub fn options(device: DeviceChoice) -> EngineOptions {
    let mut options = EngineOptions::default();
    options.device = device;
    options
}

pub fn engine(model: &Model, device: DeviceChoice, adjust: impl FnOnce(&mut EngineOptions)) -> Engine {
    let mut options = options(device);
    adjust(&mut options);
    block_on(Engine::new(model, &options)).unwrap()
}

/// All of one request's events.
#[derive(Default)]
pub struct Reply {
    pub tokens: Vec<u32>,
    pub logprobs: Vec<Vec<Logprob>>,
    pub cached_tokens: usize,
    /// Of the prompt's tokens if they were asked for, and then of the reply's.
    pub scores: Vec<(u32, f32)>,
    pub embedding: Vec<f32>,
    pub end: Option<sconce::Result<FinishReason>>,
}

impl Reply {
    #[track_caller]
    pub fn finish_reason(&self) -> FinishReason {
        self.end.clone().expect("the reply never ended").unwrap()
    }
}

#[derive(Default)]
pub struct Replies(pub HashMap<RequestId, Reply>);

impl Replies {
    /// Runs one step, and gives the number of tokens that it chose.
    pub fn step(&mut self, engine: &mut Engine) -> usize {
        let mut chosen = 0;
        for event in block_on(engine.step()).unwrap() {
            match event {
                Event::Token { request, token, logprob, logprobs, .. } => {
                    let reply = self.unfinished(request);
                    reply.scores.push((token, logprob));
                    reply.tokens.push(token);
                    reply.logprobs.push(logprobs);
                    chosen += 1;
                }
                Event::PromptToken { request, token, logprob, .. } => {
                    self.unfinished(request).scores.push((token, logprob))
                }
                Event::Embedding { request, vector, .. } => self.unfinished(request).embedding = vector,
                Event::Finished { request, reason, cached_tokens, .. } => {
                    let reply = self.unfinished(request);
                    reply.end = Some(Ok(reason));
                    reply.cached_tokens = cached_tokens;
                }
                Event::Failed { request, error, .. } => self.unfinished(request).end = Some(Err(error)),
                other => panic!("unexpected {other:?}"),
            }
        }
        chosen
    }

    pub fn finish(&mut self, engine: &mut Engine) {
        while !engine.is_idle() {
            self.step(engine);
        }
    }

    fn unfinished(&mut self, request: RequestId) -> &mut Reply {
        let reply = self.0.entry(request).or_default();
        assert!(reply.end.is_none(), "{request:?} has an event after its last");
        reply
    }
}

/// Submits the requests together, and gives their replies in the same order.
pub fn run_all(engine: &mut Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Reply> {
    let ids: Vec<_> = requests.into_iter().map(|request| engine.submit(request).unwrap().id).collect();
    let mut replies = Replies::default();
    replies.finish(engine);
    ids.iter().map(|id| replies.0.remove(id).unwrap()).collect()
}

pub fn run(engine: &mut Engine, request: Request) -> Reply {
    run_all(engine, [request]).remove(0)
}

/// Submits all of the fixture's cases together, and asserts that each gets transformers' answer.
#[track_caller]
pub fn check_cases(fixture: &Fixture, engine: &mut Engine, setting: &str) {
    let replies = run_all(engine, fixture.cases.iter().map(Case::request));
    for (case, reply) in fixture.cases.iter().zip(&replies) {
        fixture.check(case, reply, setting);
    }
}
