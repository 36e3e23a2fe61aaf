//! What needs more of a step than its best tokens.

use std::collections::HashMap;

use sconce::{DeviceChoice, Request};

use crate::common::{Fixture, engine, kinds_of_memory, on_every_device, run, run_all};
use crate::seeds::sampled;

on_every_device!(all_logits, a_bias_lifts_the_least_likely_token, prompts_are_scored, prompts_are_embedded);

/// The device ranks 128 tokens. A request that needs more is served from all the logits.
fn all_logits(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let whole = &fixture.whole_vocabulary;
    let short = &fixture.cases[2];
    assert!(whole.logprobs[0].len() > 128);
    let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = 2);
    let replies = run_all(&mut engine, [short.request(), whole.request()]);
    fixture.check(short, &replies[0], "beside all logits");
    fixture.check(whole, &replies[1], "all logprobs");

    // Sampling from every token, of which min-p leaves only the best.
    let mut uncut = short.request();
    uncut.sampling.temperature = 1.0;
    uncut.sampling.top_k = 0;
    uncut.sampling.min_p = 1.0;
    fixture.check(short, &run(&mut engine, uncut), "no top-k");

    let [ranked, all] = [5, 129].map(|logprobs| {
        let mut request = sampled(short, Some(3));
        request.sampling.top_k = 40;
        request.logprobs = logprobs;
        run(&mut engine, request).tokens
    });
    assert_eq!(ranked, all);
}

fn a_bias_lifts_the_least_likely_token(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let case = &fixture.whole_vocabulary;
    let mut engine = engine(&fixture.gguf(), device, |_| {});
    let ranking = &case.logprobs[0];
    let mut request = Request::new(case.prompt.clone());
    let (least, logprob) = ranking[ranking.len() - 1];
    request.max_tokens = Some(1);
    request.sampling.logit_bias = vec![(least, 100.0)];
    let (token, score) = run(&mut engine, request.clone()).scores[0];
    assert!(token == least && (score - logprob).abs() <= fixture.tolerance, "{token} at {score}");

    request.sampling.logit_bias = ranking.iter().map(|&(token, _)| (token, f32::NEG_INFINITY)).collect();
    let error = run(&mut engine, request).end.unwrap().unwrap_err();
    assert!(error.to_string().contains("bans every token"), "{error}");
}

/// A greedy continuation, given as part of the prompt, scores as it did when transformers chose it.
fn prompts_are_scored(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let case = &fixture.cases[3];
        let mut engine =
            engine(&fixture.gguf(), device, |options| (options.sequences, options.scored_tokens) = (2, 9));
        let mut request = Request::new([&case.prompt[..], &case.tokens].concat());
        request.prompt_logprobs = true;
        request.max_tokens = Some(0);
        // The second finds all its tokens cached, and must compute them anyway.
        for _ in 0..2 {
            let replies = run_all(&mut engine, [request.clone(), fixture.cases[1].request()]);
            fixture.check(&fixture.cases[1], &replies[1], "beside a scored prompt");
            let scores = &replies[0].scores;
            assert!(scores.iter().map(|score| score.0).eq(request.prompt[1..].iter().copied()));
            for (score, expected) in scores[case.prompt.len() - 1..].iter().zip(&case.logprobs) {
                assert!((score.1 - expected[0].1).abs() <= fixture.tolerance, "{score:?}, not {expected:?}");
            }
        }
    }
}

/// transformers' pooled hidden states, from `tests/oracle/embeddings.py`.
fn prompts_are_embedded(device: DeviceChoice) {
    let answers: HashMap<String, HashMap<String, Vec<f32>>> =
        serde_json::from_str(include_str!("../fixtures/models/embeddings.json")).unwrap();
    for (name, poolings) in answers {
        let fixture = Fixture::named(&name);
        let mut engine =
            engine(&fixture.gguf(), device, |options| (options.sequences, options.scored_tokens) = (2, 9));
        for (pooling, expected) in poolings {
            let request = Request::embedding(fixture.cases[3].prompt.clone(), pooling.parse().unwrap());
            let replies = run_all(&mut engine, [request, fixture.cases[1].request()]);
            fixture.check(&fixture.cases[1], &replies[1], "beside an embedding");
            assert_eq!(replies[0].embedding.len(), expected.len());
            let error =
                replies[0].embedding.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            assert!(error < 2e-3, "{name}, {pooling}: off by {error}");
        }
    }
}
