//! Grammars whose masks are held up.

use std::collections::HashMap;
use std::sync::mpsc::Sender;

use pollster::block_on;

use super::model_with_text;
use crate::engine::*;
use crate::{Constraint, DeviceChoice};

/// An engine, and the tokens that it has given.
struct Run {
    engine: Engine,
    tokens: HashMap<RequestId, Vec<u32>>,
}

impl Run {
    fn new(prompt_lookup: bool) -> Self {
        let model = model_with_text();
        let options = EngineOptions {
            device: DeviceChoice::Cpu,
            threads: Some(1),
            sequences: 4,
            deterministic: true,
            prompt_lookup,
            ..EngineOptions::default()
        };
        Self { engine: block_on(Engine::new(&model, &options)).unwrap(), tokens: HashMap::new() }
    }

    /// Each choice gets 24 tokens.
    fn submit(&mut self, pattern: Option<&str>, choices: usize) -> Vec<RequestId> {
        let constraint = pattern.map(|pattern| Constraint::Regex(pattern.into()));
        let settings = Request {
            constraint,
            seed: Some(3),
            max_tokens: Some(24),
            ignore_eos: true,
            ..Request::default()
        };
        let tickets = self.engine.submit_group(RequestGroup::new(settings, vec![vec![1, 2, 3]], choices));
        tickets.unwrap().iter().map(|ticket| ticket.id).collect()
    }

    fn step(&mut self) {
        for event in block_on(self.engine.step()).unwrap() {
            match event {
                Event::Token { request, token, .. } => self.tokens.entry(request).or_default().push(token),
                other => assert!(matches!(other, Event::Finished { .. }), "{other:?}"),
            }
        }
    }

    fn count(&self, request: RequestId) -> usize {
        self.tokens.get(&request).map_or(0, Vec::len)
    }

    fn finish(mut self, requests: &[RequestId]) -> Vec<Vec<u32>> {
        while !self.engine.is_idle() {
            self.step();
        }
        requests.iter().map(|request| self.tokens[request].clone()).collect()
    }

    /// Holds up the masks that this request's group asks for from now on.
    fn stall(&mut self, request: RequestId) -> Sender<()> {
        let Scheduler { running, waiting, .. } = &mut self.engine.runner.scheduler;
        let sequence = running.iter_mut().chain(waiting).find(|it| it.state.id == request).unwrap();
        sequence.state.masks().unwrap().stall()
    }
}

fn alone(pattern: &str, choices: usize) -> Vec<Vec<u32>> {
    let mut run = Run::new(false);
    let requests = run.submit(Some(pattern), choices);
    run.finish(&requests)
}

#[test]
fn a_late_mask_holds_up_only_its_own_group_and_changes_no_token() {
    const PATTERN: &str = "([0-4][5-9]){99}";
    let mut run = Run::new(false);
    let stalled = run.submit(Some(PATTERN), 4);
    let stall = run.stall(stalled[0]);
    // Every slot is now waiting for a mask, and a step still comes back.
    (0..3).for_each(|_| run.step());
    let others = [run.submit(None, 1)[0], run.submit(Some("[A-Z]{99}"), 1)[0]];
    while others.iter().any(|&request| run.count(request) < 24) {
        run.step();
    }
    assert!(stalled.iter().all(|&request| run.count(request) == 1));

    drop(stall);
    let replies = run.finish(&stalled);
    assert_eq!(replies, alone(PATTERN, 4));
    assert!(replies[0] != replies[1] && replies[0].len() == 24);
}

#[test]
fn a_draft_whose_mask_is_late_changes_no_token() {
    const PATTERN: &str = "(0123[45]){99}";
    let mut run = Run::new(true);
    let request = run.submit(Some(PATTERN), 1)[0];
    while !run.engine.is_idle() {
        let _stall = run.stall(request);
        run.step();
    }
    assert!(run.engine.stats().accepted > 0);
    assert_eq!(run.finish(&[request]), alone(PATTERN, 1));

    let mut run = Run::new(true);
    let requests = run.submit(Some(PATTERN), 1);
    assert_eq!(run.finish(&requests), alone(PATTERN, 1));
}
