//! Thousands of decode steps stay with transformers.

use std::collections::HashSet;
use std::fs;

use crate::common::{Fixture, GPU, Replies, engine, gpu_or_skip};
use sconce::{DeviceChoice, Request};
use serde::Deserialize;

/// transformers' greedy tokens, from `tests/oracle/long_run.py`.
#[derive(Deserialize)]
struct LongRun {
    /// For the weights of `gpt_oss`. It uses all experts, since a near-tie between two would alter all later tokens.
    config: serde_json::Value,
    prompt: Vec<u32>,
    /// Keeps the text from becoming one short loop.
    repeat_penalty: f32,
    repeat_last_n: usize,
    tokens: Vec<u32>,
    logprobs: Vec<f32>,
    /// Positions where rounding may choose another token.
    close_tokens: HashSet<usize>,
}

/// Where a near-tie falls the other way, decoding goes on from transformers' token.
fn decodes_far_past_the_window(device: DeviceChoice, length: usize) {
    let fixture = Fixture::named("gpt_oss");
    let long: LongRun =
        serde_json::from_str(include_str!("../fixtures/models/gpt_oss_long_run.json")).unwrap();
    let files = [
        ("config.json".into(), long.config.to_string().into_bytes()),
        ("model.safetensors".into(), fs::read(fixture.path.join("folder/model.safetensors")).unwrap()),
    ];
    let model = sconce::Model::from_files(files, &sconce::ModelOptions::default()).unwrap();
    let mut engine = engine(&model, device, |options| options.context = Some(length + 32));
    let mut position = 0;
    let mut starts = 0;
    let mut worst = 0f32;
    while position < length {
        let mut request = Request::new([&long.prompt, &long.tokens[..position]].concat());
        request.sampling.temperature = 0.0;
        request.logprobs = 2 * long.repeat_last_n;
        request.ignore_eos = true;
        request.sampling.repeat_penalty = long.repeat_penalty;
        request.sampling.repeat_last_n = long.repeat_last_n;
        let id = engine.submit(request).unwrap().id;
        let mut replies = Replies::default();
        starts += 1;
        let mut agrees = true;
        while agrees && position < length {
            if replies.step(&mut engine) == 0 {
                assert!(!engine.is_idle(), "the reply ended at position {position}");
                continue;
            }
            let reply = &replies.0[&id];
            let token = long.tokens[position];
            agrees = reply.tokens.last() == Some(&token);
            assert!(agrees || long.close_tokens.contains(&position), "another token at position {position}");
            let found = reply.logprobs.last().unwrap().iter().find(|entry| entry.token == token).unwrap();
            let error = (found.logprob - long.logprobs[position]).abs();
            assert!(error <= fixture.tolerance, "off by {error} at position {position}");
            worst = worst.max(error);
            position += 1;
        }
        engine.cancel(id);
    }
    println!("{length} tokens from {starts} start(s), off by at most {worst}");
}

#[test]
fn the_cpu_decodes_far_past_the_window() {
    decodes_far_past_the_window(DeviceChoice::Cpu, 4096);
}

#[test]
fn the_gpu_decodes_far_past_the_window() {
    if gpu_or_skip() {
        decodes_far_past_the_window(GPU, 400);
    }
}
