//! However work is cut up, batched or placed, the answers are transformers'; and seeds repeat.

mod common;

use std::collections::HashSet;

use common::{Case, Fixture, GPU, Replies, check_cases, engine, gpu_or_skip, on_every_device, run, run_all};
use sconce::{DeviceChoice, Request};

/// One with full attention, and one whose window gives pages back.
fn full_and_windowed() -> [Fixture; 2] {
    ["llama3", "mistral"].map(Fixture::named)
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
    for fixture in full_and_windowed() {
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
    for fixture in full_and_windowed() {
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
    for fixture in full_and_windowed() {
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
    for fixture in full_and_windowed() {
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
    for (name, gpu_layers, devices) in
        [("llama3", 0, 1), ("llama3", 1, 2), ("mistral", 1, 2), ("mistral", 2, 2)]
    {
        let fixture = Fixture::named(name);
        let mut engine = engine(&fixture.gguf(), GPU, |options| {
            (options.gpu_layers, options.sequences, options.batch_tokens) = (Some(gpu_layers), 3, 20);
        });
        assert_eq!(engine.device().split(" + ").count(), devices, "{}", engine.device());
        check_cases(&fixture, &mut engine, &format!("{gpu_layers} layers on the GPU"));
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
