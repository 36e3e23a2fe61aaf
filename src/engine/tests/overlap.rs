//! A step that goes ahead changes no bit of a reply, whatever the device picks.

use std::collections::HashMap;

use pollster::block_on;

use super::{model, model_with_text};
use crate::backend::suite::tests::adapter;
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::engine::runner::Runner;
use crate::engine::stages::Stages;
use crate::{Constraint, Engine, EngineOptions, EngineStats, Event, Model, Request, Runtime, Sampling};

/// Picks the second ranked token for some seeds.
const WRONG_PICKS: (&str, &str) =
    ("p.count + chosen]", "p.count + select(chosen, 1u, pick.seed.x % 5u == 0u)]");

fn engine(
    model: &Model,
    options: &EngineOptions,
    planted: Option<(&'static str, &'static str)>,
) -> Option<Engine> {
    let gpu = adapter(block_on(Gpu::open(0, Restrictions { planted, ..Restrictions::default() })))?;
    let options = EngineOptions { deterministic: true, context: Some(128), ..options.clone() };
    let runtime = Runtime::new();
    let stages = block_on(Stages::load(&runtime, Box::new(gpu), model, &options)).unwrap();
    Some(Engine::on(&runtime, Runner::on(&runtime, stages, model, &options), None, model, &options))
}

fn request(seed: u32, change: impl FnOnce(&mut Request)) -> Request {
    let prompt = (0..9 + seed).map(|index| 3 + (index * index + seed) % 43).collect();
    let mut request = Request {
        seed: Some(seed.into()),
        max_tokens: Some(40),
        logprobs: 3,
        ignore_eos: true,
        ..Request::new(prompt)
    };
    request.sampling.temperature = 1.3;
    change(&mut request);
    request
}

/// A request's events, with every float's digits, and its tokens after those of its prompt.
#[derive(Debug, Default, PartialEq)]
struct Reply {
    events: Vec<String>,
    tokens: Vec<u32>,
}

/// Each request is cancelled after the given number of tokens, if it gets that far.
fn run(engine: &mut Engine, requests: &[(Request, usize)]) -> Vec<Reply> {
    let mut replies = Vec::from_iter(
        requests.iter().map(|(request, _)| Reply { tokens: request.prompt.clone(), events: vec![] }),
    );
    let ids = requests.iter().map(|(request, _)| engine.submit(request.clone()).unwrap().id);
    let indices: HashMap<_, _> = ids.zip(0..).collect();
    while !engine.is_idle() {
        for event in block_on(engine.step()).unwrap() {
            let index: usize = indices[&event.request()];
            let reply = &mut replies[index];
            reply.events.push(match &event {
                Event::Token { token, text, logprob, logprobs, .. } => {
                    reply.tokens.push(*token);
                    format!("{text:?} {logprob:?} {logprobs:?}")
                }
                Event::Finished { reason, stop, .. } => format!("{reason:?} {stop:?}"),
                other => panic!("{other:?}"),
            });
            if reply.events.len() == requests[index].1 {
                engine.cancel(event.request());
            }
        }
    }
    assert_eq!(engine.stats().pages_in_use, 0);
    replies
}

/// Then goes on from where each ended, which shows what the device was left with.
fn run_and_continue(engine: &mut Engine, requests: &[(Request, usize)]) -> Vec<Reply> {
    let mut replies = run(engine, requests);
    let again = |reply: &Reply| {
        (Request { prompt: reply.tokens.clone(), max_tokens: Some(2), ..request(0, |_| {}) }, usize::MAX)
    };
    let continued = Vec::from_iter(replies.iter().rev().map(again));
    replies.extend(run(engine, &continued));
    replies
}

/// Runs the requests one at a time, and three together in a pool so small that they pause each other. Gives the counts
/// with sound picks, and the replies.
fn check(model: &Model, requests: &[(Request, usize)]) -> Option<(EngineStats, Vec<Reply>)> {
    let alone = EngineOptions::default();
    let together = EngineOptions { sequences: 3, pool_tokens: Some(160), ..EngineOptions::default() };
    let mut plain = engine(model, &EngineOptions { overlap: false, ..alone.clone() }, None)?;
    let expected = run_and_continue(&mut plain, requests);
    assert_eq!(plain.stats().picked, 0);
    let mut stats = vec![];
    for (options, planted) in
        [(&alone, None), (&together, None), (&alone, Some(WRONG_PICKS)), (&together, Some(WRONG_PICKS))]
    {
        let mut engine = engine(model, options, planted)?;
        assert_eq!(
            run_and_continue(&mut engine, requests),
            expected,
            "{} at once, {planted:?}",
            options.sequences
        );
        stats.push(engine.stats());
    }
    assert!(stats.iter().all(|stats| stats.picked > 10), "{stats:?}");
    assert!(stats[2..].iter().all(|stats| stats.wrong_picks > 1), "{stats:?}");
    Some((stats[0], expected))
}

#[test]
fn every_kind_of_memory_goes_back() {
    for name in ["mistral", "qwen3_5", "phi4"] {
        let requests = [(1, usize::MAX), (2, 7), (3, usize::MAX), (4, 23)]
            .map(|(seed, cancel)| (request(seed, |_| {}), cancel));
        let Some((stats, _)) = check(&model(&[&format!("models/{name}/folder")]), &requests) else { return };
        assert!(stats.picked > 100 && stats.wrong_picks == 0, "{name}: {stats:?}");
    }
}

#[test]
fn the_device_picks_as_the_sampler_does() {
    let defaults = || Sampling { temperature: 1.3, ..Sampling::default() };
    let samplings = [
        Sampling { temperature: 0.0, repeat_penalty: 1.5, ..defaults() },
        Sampling { frequency_penalty: 0.4, presence_penalty: 0.3, dry_multiplier: 0.8, ..defaults() },
        Sampling { top_k: 0, top_p: 0.6, min_p: 0.0, min_keep: 2, ..defaults() },
        Sampling {
            top_k: 5,
            logit_bias: (0..60).map(|token| (token, f32::NEG_INFINITY)).collect(),
            ..defaults()
        },
    ];
    let requests: Vec<_> = (0..)
        .zip(samplings)
        .map(|(seed, sampling)| (request(seed, |it| it.sampling = sampling), usize::MAX))
        .collect();
    let Some((stats, _)) = check(&model_with_text(), &requests) else { return };
    assert!(stats.picked > 150 && stats.wrong_picks == 0, "{stats:?}");
}

#[test]
fn stops_and_grammars_end_a_reply_where_they_would() {
    let with_pattern = |seed, pattern: &str, stop: &[&str]| {
        let constraint = Some(Constraint::Regex(pattern.into()));
        let stop = stop.iter().map(|&text| text.into()).collect();
        (Request { constraint, stop, ..request(seed, |_| {}) }, usize::MAX)
    };
    let requests = [
        with_pattern(1, "[ -~]{30}", &[]),
        with_pattern(2, "[a-z]{12}END[a-z]{20}", &["END"]),
        (request(3, |it| it.stop = ('a'..='e').map(String::from).collect()), usize::MAX),
        // The sampler reaches past the tokens that the device ranks, and past what it can do.
        (
            request(4, |it| {
                it.sampling.logit_bias = (0..163).map(|token| (token, token as f32 / 4.0)).collect()
            }),
            usize::MAX,
        ),
        (request(5, |it| it.sampling.xtc_probability = 0.5), usize::MAX),
    ];
    let Some((_, replies)) = check(&model_with_text(), &requests) else { return };
    let endings = Vec::from_iter(replies.iter().map(|reply| &*reply.events[reply.events.len() - 1]));
    assert!(
        endings[..2] == ["Stop None", r#"Stop Some("END")"#] && endings[2].starts_with("Stop Some"),
        "{endings:?}"
    );
}

#[test]
fn a_late_mask_takes_its_step_back() {
    let model = model_with_text();
    let constrained = || request(1, |it| it.constraint = Some(Constraint::Regex("[ -~]{12}".into())));
    let Some(mut engine) = engine(&model, &EngineOptions::default(), None) else { return };
    let expected = run(&mut engine, &[(constrained(), usize::MAX)]).remove(0).tokens;

    engine.submit(constrained()).unwrap();
    let mut tokens = constrained().prompt;
    while !engine.is_idle() {
        // The mask that this step asks for is held up all through the next.
        let stall = engine.runner.scheduler.running.first_mut().map(|it| it.state.masks().unwrap().stall());
        for event in [(); 2].into_iter().flat_map(|()| block_on(engine.step()).unwrap()) {
            if let Event::Token { token, .. } = event {
                tokens.push(token);
            }
        }
        drop(stall);
    }
    assert_eq!(tokens, expected);
    assert!(engine.stats().picked > 12, "{:?}", engine.stats());
}
