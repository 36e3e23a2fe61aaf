//! However work is cut up, batched or placed, the answers are transformers'; and seeds repeat.

mod common;

use std::collections::HashSet;
use std::fs;

use common::{Case, Fixture, GPU, Replies, check_cases, engine, gpu_or_skip, on_every_device, run, run_all};
use sconce::{DeviceChoice, Request};
use serde::Deserialize;

/// One for each way to remember: full attention, a window that gives pages back, both by turns, a recurrent state,
/// and KV that layers share.
fn kinds_of_memory() -> [Fixture; 5] {
    ["llama3", "mistral", "gpt_oss", "qwen3_5", "gemma4_shared"].map(Fixture::named)
}

/// A request whose tokens are far from greedy.
fn sampled(case: &Case, seed: Option<u64>) -> Request {
    let mut request = case.request();
    (request.seed, request.max_tokens) = (seed, Some(24));
    (request.sampling.temperature, request.sampling.top_k) = (1.5, 0);
    (request.sampling.top_p, request.sampling.min_p) = (1.0, 0.0);
    request
}

on_every_device!(
    prefill_in_chunks,
    ragged_batches,
    a_request_joins_a_running_batch,
    all_logits,
    a_seed_repeats,
    no_seed_varies,
    cancelling_frees_a_slot,
);

fn prefill_in_chunks(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        for chunk in [1, 3, 9, 512] {
            let mut engine = engine(&fixture.gguf(), device, |options| options.batch_tokens = chunk);
            for case in &fixture.cases {
                let id = engine.submit(case.request()).unwrap().id;
                let (mut replies, mut steps) = (Replies::default(), 1);
                while replies.step(&mut engine) == 0 {
                    steps += 1;
                }
                assert_eq!(steps, case.prompt.len().div_ceil(chunk));
                replies.finish(&mut engine);
                fixture.check(case, &replies.0[&id], &format!("chunks of {chunk}"));
            }
        }
    }
}

fn ragged_batches(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        // All at once; more requests than sequences; more sequences than tokens in a step.
        for (sequences, tokens) in [(4, 512), (3, 20), (2, 5), (4, 2)] {
            let mut engine = engine(&fixture.gguf(), device, |options| {
                (options.sequences, options.batch_tokens) = (sequences, tokens);
            });
            check_cases(&fixture, &mut engine, &format!("{sequences} sequences in steps of {tokens}"));
        }
    }
}

fn a_request_joins_a_running_batch(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = 4);
        let (mut replies, mut ids) = (Replies::default(), vec![]);
        for case in &fixture.cases {
            ids.push(engine.submit(case.request()).unwrap().id);
            assert_eq!(replies.step(&mut engine), ids.len(), "each request gets a token from one step");
        }
        replies.finish(&mut engine);
        for (case, id) in fixture.cases.iter().zip(ids) {
            fixture.check(case, &replies.0[&id], "joining");
        }
    }
}

/// The device ranks 128 tokens. A request that needs more is served from all the logits.
fn all_logits(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let (whole, short) = (&fixture.whole_vocabulary, &fixture.cases[2]);
    assert!(whole.logprobs[0].len() > 128);
    let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = 2);
    let replies = run_all(&mut engine, [short.request(), whole.request()]);
    fixture.check(short, &replies[0], "beside all logits");
    fixture.check(whole, &replies[1], "all logprobs");

    // Sampling from every token, of which min-p leaves only the best.
    let mut uncut = short.request();
    (uncut.sampling.temperature, uncut.sampling.top_k, uncut.sampling.min_p) = (1.0, 0, 1.0);
    fixture.check(short, &run(&mut engine, uncut), "no top-k");

    let [ranked, all] = [5, 129].map(|logprobs| {
        let mut request = sampled(short, Some(3));
        (request.sampling.top_k, request.logprobs) = (40, logprobs);
        run(&mut engine, request).tokens
    });
    assert_eq!(ranked, all);
}

fn a_seed_repeats(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let requests = || [7, 7, 8].map(|seed| sampled(&fixture.cases[1], Some(seed)));
    let tokens = |device, sequences| -> Vec<_> {
        let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = sequences);
        run_all(&mut engine, requests()).into_iter().map(|reply| reply.tokens).collect()
    };
    let in_turn = tokens(device, 1);
    assert_eq!(in_turn[0], in_turn[1]);
    assert_ne!(in_turn[0], in_turn[2]);
    assert_eq!(in_turn, tokens(device, 3), "in one batch");
    assert_eq!(in_turn, tokens(DeviceChoice::Reference, 1), "on another device");
}

fn no_seed_varies(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let (case, mut seen) = (&fixture.cases[1], HashSet::new());
    for _ in 0..2 {
        let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = 2);
        let tickets = [(); 2].map(|()| engine.submit(sampled(case, None)).unwrap());
        let mut replies = Replies::default();
        replies.finish(&mut engine);
        assert!(tickets.iter().all(|ticket| seen.insert(replies.0[&ticket.id].tokens.clone())));

        // In a batch of the same shape, so that not even rounding differs.
        let again = run_all(&mut engine, tickets.map(|ticket| sampled(case, Some(ticket.seed))));
        for (ticket, again) in tickets.iter().zip(again) {
            assert!(ticket.seed < 1 << 53, "JavaScript would round {}", ticket.seed);
            assert_eq!(again.tokens, replies.0[&ticket.id].tokens, "seed {}", ticket.seed);
        }
    }
}

fn cancelling_frees_a_slot(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let (long, next) = (&fixture.cases[3], &fixture.cases[2]);
        // The cache holds little more than one long prompt, so a page that is not given back is missed.
        let mut engine = engine(&fixture.gguf(), device, |options| options.context = Some(96));
        for _ in 0..3 {
            let [running, waiting, kept] =
                [long, long, next].map(|case| engine.submit(case.request()).unwrap().id);
            let mut replies = Replies::default();
            replies.step(&mut engine);
            engine.cancel(running);
            engine.cancel(waiting);
            replies.finish(&mut engine);
            assert!(replies.0[&running].tokens.len() == 1 && replies.0[&running].end.is_none());
            assert!(!replies.0.contains_key(&waiting));
            fixture.check(next, &replies.0[&kept], "after a cancelled request");
        }
    }
}

#[test]
fn layers_split_between_cpu_and_gpu() {
    if !gpu_or_skip() {
        return;
    }
    let splits = [
        ("llama3", 0, 1),
        ("llama3", 1, 2),
        ("mistral", 1, 2),
        ("mistral", 2, 2),
        ("gpt_oss", 1, 2),
        ("qwen3_5", 1, 2),
        ("qwen3_5", 2, 2),
        ("gemma4_shared", 4, 2),
        ("gemma4_shared", 5, 2),
        // These would part a layer from the KV that it shares, so the split moves.
        ("gemma4_shared", 1, 2),
        ("gemma4_shared", 3, 2),
    ];
    for (name, gpu_layers, devices) in splits {
        let fixture = Fixture::named(name);
        let mut engine = engine(&fixture.gguf(), GPU, |options| {
            (options.gpu_layers, options.sequences, options.batch_tokens) = (Some(gpu_layers), 3, 20);
        });
        assert_eq!(engine.device().split(" + ").count(), devices, "{}", engine.device());
        check_cases(&fixture, &mut engine, &format!("{gpu_layers} layers on the GPU"));
    }
}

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
    let long: LongRun = serde_json::from_str(include_str!("fixtures/models/gpt_oss_long_run.json")).unwrap();
    let files = [
        ("config.json".into(), long.config.to_string().into_bytes()),
        ("model.safetensors".into(), fs::read(fixture.path.join("folder/model.safetensors")).unwrap()),
    ];
    let model = sconce::Model::from_files(files, &sconce::ModelOptions::default()).unwrap();
    let mut engine = engine(&model, device, |options| options.context = Some(length + 32));
    let (mut position, mut starts, mut worst) = (0, 0, 0f32);
    while position < length {
        let mut request = Request::new([&long.prompt, &long.tokens[..position]].concat());
        (request.sampling.temperature, request.logprobs, request.ignore_eos) =
            (0.0, 2 * long.repeat_last_n, true);
        (request.sampling.repeat_penalty, request.sampling.repeat_last_n) =
            (long.repeat_penalty, long.repeat_last_n);
        let (id, mut replies) = (engine.submit(request).unwrap().id, Replies::default());
        starts += 1;
        let mut agrees = true;
        while agrees && position < length {
            if replies.step(&mut engine) == 0 {
                assert!(!engine.is_idle(), "the reply ended at position {position}");
                continue;
            }
            let (reply, token) = (&replies.0[&id], long.tokens[position]);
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

#[test]
fn the_thread_count_changes_no_bit() {
    let fixture = Fixture::named("llama3");
    for quantization in [None, Some("Q4_0".parse().unwrap())] {
        let mut model_options = sconce::ModelOptions::default();
        model_options.quantization = quantization;
        let model = sconce::Model::open(fixture.path.join("folder"), &model_options).unwrap();
        let bits = |threads| -> Vec<_> {
            let mut engine = engine(&model, DeviceChoice::Cpu, |options| {
                (options.threads, options.sequences) = (Some(threads), 3);
            });
            let replies = run_all(&mut engine, fixture.cases.iter().map(Case::request));
            let entries = replies.iter().flat_map(|reply| reply.logprobs.iter().flatten());
            entries.map(|entry| (entry.token, entry.logprob.to_bits())).collect()
        };
        let alone = bits(1);
        for threads in [2, 3, 7] {
            assert_eq!(bits(threads), alone, "{threads} threads, {quantization:?}");
        }
    }
}
