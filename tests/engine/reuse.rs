//! Cached prefixes and pauses save work and change no answer. With `deterministic`, they change no bit.

use sconce::{CacheType, DeviceChoice, Engine, EngineOptions, Request};

use crate::common::{
    Fixture, GPU, Reply, engine, gpu_or_skip, kinds_of_memory, on_every_device, run, run_all,
};

on_every_device!(
    a_wholly_cached_prompt,
    a_turn_costs_only_its_new_tokens,
    evicted_prompts_come_back_from_the_host,
    a_small_pool_pauses_requests,
    deterministic_replies_keep_every_bit,
    caches_of_bytes_stay_close,
);

/// Tokens that every fixture's vocabulary has.
pub fn text(seed: u32, length: u32) -> Vec<u32> {
    (0..length).map(|index| 3 + ((index + 1) * (index + 2 * seed + 1) / 3 + seed) % 43).collect()
}

pub fn greedy(prompt: &[u32], tokens: usize) -> Request {
    let mut request = Request::new(prompt.to_vec());
    request.max_tokens = Some(tokens);
    request.logprobs = 5;
    request.ignore_eos = true;
    request.sampling.temperature = 0.0;
    request
}

fn cold(engine: &mut Engine, mut request: Request) -> Reply {
    request.reuse_prefix = false;
    let reply = run(engine, request);
    assert_eq!(reply.cached_tokens, 0);
    reply
}

pub fn exact(fixture: &Fixture, device: DeviceChoice, adjust: impl FnOnce(&mut EngineOptions)) -> Engine {
    engine(&fixture.gguf(), device, |options| {
        options.deterministic = true;
        options.context = Some(256);
        adjust(options);
    })
}

#[track_caller]
pub fn assert_same_bits(fixture: &Fixture, reply: &Reply, expected: &Reply) {
    assert_eq!(reply.finish_reason(), expected.finish_reason());
    assert_eq!(reply.logprobs, expected.logprobs, "{}", fixture.path.display());
}

fn a_wholly_cached_prompt(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let mut engine = engine(&fixture.gguf(), device, |_| {});
        let [first, second] = [(); 2].map(|()| run(&mut engine, greedy(&text(1, 64), 4)));
        assert_eq!((first.cached_tokens, second.cached_tokens), (0, 32), "{}", fixture.path.display());
        assert_eq!(first.tokens, second.tokens);
    }
}

fn a_turn_costs_only_its_new_tokens(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let mut engine = exact(&fixture, device, |options| options.cache_bytes = 0);
        let mut chat = vec![];
        let mut reply = Reply::default();
        for turn in 0..3 {
            chat.extend(&reply.tokens);
            // The last token of a reply has not been through the model.
            let known = chat.len().saturating_sub(1);
            chat.extend(text(turn, 21));
            reply = run(&mut engine, greedy(&chat, 6));
            assert_eq!(reply.cached_tokens, known, "{}", fixture.path.display());
        }
        assert_same_bits(&fixture, &reply, &cold(&mut engine, greedy(&chat, 6)));
    }
}

/// Prompts A, B, A, where the device has room for only one.
fn a_b_a(fixture: &Fixture, device: DeviceChoice, gpu_layers: Option<usize>) {
    for (cache_bytes, cached) in [(1 << 24, 96..110), (0, 0..1)] {
        let mut engine = exact(fixture, device, |options| {
            options.context = Some(128);
            options.cache_bytes = cache_bytes;
            options.gpu_layers = gpu_layers;
        });
        let [first, _, again] = [1, 2, 1].map(|seed| run(&mut engine, greedy(&text(seed, 110), 3)));
        assert!(cached.contains(&again.cached_tokens), "{}: {}", fixture.path.display(), again.cached_tokens);
        assert_eq!(engine.stats().cached_bytes > 0, cache_bytes > 0);
        assert_same_bits(fixture, &again, &first);
    }
}

fn evicted_prompts_come_back_from_the_host(device: DeviceChoice) {
    kinds_of_memory().iter().for_each(|fixture| a_b_a(fixture, device, None));
}

#[test]
fn prefixes_are_saved_from_every_stage() {
    if gpu_or_skip() {
        ["gpt_oss", "qwen3_5"].into_iter().for_each(|name| a_b_a(&Fixture::named(name), GPU, Some(1)));
    }
}

fn a_small_pool_pauses_requests(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let requests = || [1, 2, 3].map(|seed| greedy(&text(seed, 25 + seed), 14));
        for cache_bytes in [0, 1 << 24] {
            let mut engine = exact(&fixture, device, |options| {
                options.context = Some(96);
                options.pool_tokens = Some(96);
                options.sequences = 3;
                options.cache_bytes = cache_bytes;
            });
            let replies = run_all(&mut engine, requests());
            let stats = engine.stats();
            assert!(stats.preemptions > 0 && stats.pages_in_use == 0, "{stats:?}");
            for (reply, request) in replies.iter().zip(requests()) {
                assert_same_bits(&fixture, reply, &cold(&mut engine, request));
            }
        }
    }
}

fn deterministic_replies_keep_every_bit(device: DeviceChoice) {
    for fixture in kinds_of_memory().into_iter().chain([Fixture::named("qwen3_5_moe")]) {
        let requests = || fixture.cases.iter().map(|case| case.request()).chain([greedy(&text(1, 150), 4)]);
        let mut alone = exact(&fixture, device, |_| {});
        let mut together =
            exact(&fixture, device, |options| (options.sequences, options.batch_tokens) = (5, 23));
        let replies = run_all(&mut together, requests());
        for (reply, request) in replies.iter().zip(requests()) {
            assert_same_bits(&fixture, reply, &cold(&mut alone, request));
        }
        for (case, reply) in fixture.cases.iter().zip(&replies) {
            fixture.check(case, reply, "deterministic");
        }
    }
}

/// Against transformers' unrounded cache.
fn caches_of_bytes_stay_close(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let mut engine = exact(&fixture, device, |options| {
            options.key_type = CacheType::Q8_0;
            options.value_type = CacheType::Q8_0;
            options.context = Some(128);
        });
        let case = &fixture.cases[3];
        let first = run(&mut engine, case.request());
        let (token, expected) = case.logprobs[0][0];
        let found = first.logprobs[0].iter().find(|entry| entry.token == token).unwrap().logprob;
        assert!((found - expected).abs() < 0.2, "{}: {found}, not {expected}", fixture.path.display());

        // Through the host's cache and back.
        run(&mut engine, greedy(&text(1, 120), 2));
        let again = run(&mut engine, case.request());
        assert!(again.cached_tokens >= 32);
        assert_same_bits(&fixture, &again, &first);
    }
}

/// The first turn's reasoning is not in the second's prompt, which so parts from what was computed.
fn a_long_chat_without_its_reasoning(device: DeviceChoice) {
    for fixture in ["mistral", "gpt_oss", "qwen3_5"].map(Fixture::named) {
        let mut engine = exact(&fixture, device, |options| options.context = Some(2200));
        let first = text(1, 2000);
        run(&mut engine, greedy(&first, 70));
        let second = [&first[..1997], &text(2, 80)].concat();
        let reply = run(&mut engine, greedy(&second, 3));
        assert!(reply.cached_tokens > 1950, "{}: {}", fixture.path.display(), reply.cached_tokens);
        assert_same_bits(&fixture, &reply, &cold(&mut engine, greedy(&second, 3)));

        let edited = run(&mut engine, greedy(&[&first[..1100], &text(3, 9)].concat(), 1));
        assert!(edited.cached_tokens >= 1024, "{}: {}", fixture.path.display(), edited.cached_tokens);
    }
}

#[test]
fn the_cpu_reuses_a_long_chat() {
    a_long_chat_without_its_reasoning(DeviceChoice::Cpu);
}

#[test]
fn the_gpu_reuses_a_long_chat() {
    if gpu_or_skip() {
        a_long_chat_without_its_reasoning(GPU);
    }
}
