//! A KV pool that grows as it is used.

use std::fs;

use pollster::block_on;
use sconce::{DeviceChoice, Engine, EngineOptions, ErrorKind, FinishReason, Model, Remedy, Request, Runtime};

use crate::common::{
    Fixture, GPU, check_cases, engine, gpu_or_skip, kinds_of_memory, on_every_device, options, run, run_all,
};

on_every_device!(replies_are_those_of_a_fixed_pool, refused_growth_fails_only_what_cannot_run_alone);

fn request(seed: u32, prompt: u32, reply: usize) -> Request {
    let mut request = Request::new((0..prompt).map(|index| 3 + (index * index + seed) % 43).collect());
    request.seed = Some(seed.into());
    request.max_tokens = Some(reply);
    request.ignore_eos = true;
    request
}

fn growing(device: DeviceChoice) -> EngineOptions {
    let mut options = options(device);
    options.growing = true;
    options.first_pool_tokens = 32;
    options.sequences = 2;
    options.batch_tokens = 16;
    options
}

fn load(runtime: &Runtime, model: &Model, options: &EngineOptions) -> Engine {
    block_on(Engine::with_runtime(runtime, model, options)).unwrap()
}

fn grows(device: DeviceChoice) -> bool {
    !matches!(device, DeviceChoice::Cuda(_))
}

fn replies_are_those_of_a_fixed_pool(device: DeviceChoice) {
    let runtime = Runtime::new();
    for (index, fixture) in kinds_of_memory().iter().enumerate() {
        let [fixed, grown] = [false, true].map(|is_growing| {
            let mut options = growing(device);
            options.growing = is_growing;
            options.context = Some(160);
            if index == 2 {
                options.key_type = sconce::CacheType::Q8_0;
            }
            let mut engine = load(&runtime, &fixture.gguf(), &options);
            let before = engine.memory();
            // The first outgrows the pool as it decodes, and the second goes on from its prefix.
            let mut replies = vec![run(&mut engine, request(1, 28, 10))];
            let mut next = request(1, 28, 6);
            next.prompt.extend(replies[0].tokens.iter().chain(&[5; 24]));
            replies.extend(run_all(&mut engine, [next, request(2, 70, 4)]));
            assert!(replies[1].cached_tokens >= 32);
            assert_eq!(engine.memory().cache > before.cache, is_growing && grows(device));
            assert_eq!(runtime.memory(device), engine.memory());
            assert_eq!(engine.stats().preemptions, 0);
            assert_eq!(engine.stats().picked > 0, device == GPU);
            replies.into_iter().map(|reply| (reply.scores, reply.cached_tokens)).collect::<Vec<_>>()
        });
        assert_eq!(grown, fixed, "{}", fixture.path.display());
    }
}

fn refused_growth_fails_only_what_cannot_run_alone(device: DeviceChoice) {
    if !grows(device) {
        return;
    }
    let model = Fixture::named("llama3").gguf();
    let mut options = growing(device);
    options.deterministic = true;
    let mut alone = load(&Runtime::new(), &model, &options);
    let start = alone.memory();
    let requests = || [request(1, 20, 20), request(2, 100, 2), request(3, 20, 20), request(4, 60, 10)];
    let expected = run_all(&mut alone, requests());

    // Two engines leave room for one more page.
    let limit = 2 * start.total() + start.cache;
    let runtime = Runtime::with_limit(limit);
    let other = load(&runtime, &model, &options);
    let mut engine = load(&runtime, &model, &options);
    assert_eq!(engine.context(), other.context());
    assert!(engine.can_hold(64) && !engine.can_hold(65));
    let replies = run_all(&mut engine, requests());
    for index in [0, 2] {
        assert_eq!(replies[index].scores, expected[index].scores);
    }
    for index in [1, 3] {
        let error = replies[index].end.clone().unwrap().unwrap_err();
        assert!(error.kind() == ErrorKind::OutOfMemory && error.remedies() == [Remedy::Memory], "{error}");
    }
    assert!(engine.stats().preemptions > 0);
    assert_eq!(runtime.memory(DeviceChoice::Auto).total(), limit);

    drop(other);
    assert!(engine.can_hold(engine.context()));
    assert_eq!(run(&mut engine, request(2, 100, 2)).scores, expected[1].scores);
}

#[test]
fn idle_prefixes_do_not_grow_the_pool() {
    let mut engine = load(&Runtime::new(), &Fixture::named("llama3").gguf(), &growing(DeviceChoice::Cpu));
    run(&mut engine, request(0, 50, 2));
    let held = engine.memory();
    for seed in 1..6 {
        run(&mut engine, request(seed, 50, 2));
    }
    assert_eq!(run(&mut engine, request(0, 50, 2)).cached_tokens, 32);
    assert_eq!(engine.memory(), held);
}

/// As if it had been trained for 8,192 tokens.
fn long_model() -> Model {
    let folder = Fixture::named("llama3").path.join("folder");
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap).map(|file| {
        let mut bytes = fs::read(file.path()).unwrap();
        if file.file_name() == "config.json" {
            let mut config: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
            config["max_position_embeddings"] = 8192.into();
            bytes = config.to_string().into();
        }
        (file.file_name().into_string().unwrap(), bytes)
    });
    Model::from_files(files, &sconce::ModelOptions::default()).unwrap()
}

#[test]
fn the_context_is_the_trained_length_as_far_as_memory_allows() {
    let model = long_model();
    let mut options = options(DeviceChoice::Cpu);
    let usual = load(&Runtime::new(), &model, &options).memory();
    options.growing = true;
    options.sequences = 4;
    let engine = load(&Runtime::new(), &model, &options);
    assert_eq!((engine.context(), engine.memory().cache), (8192, usual.cache));

    let runtime = Runtime::with_limit(engine.memory().total() + usual.cache * 3 / 4);
    let limited = load(&runtime, &model, &options);
    assert!((4097..8192).contains(&limited.context()), "{}", limited.context());
    assert!(limited.can_hold(limited.context()));
    drop(limited);

    options.context = Some(8192);
    let error = block_on(Engine::with_runtime(&runtime, &model, &options)).err().unwrap();
    assert_eq!(error.remedies()[0], Remedy::Memory, "{error}");

    options.context = None;
    options.pool_tokens = Some(5000);
    assert_eq!(load(&Runtime::new(), &model, &options).context(), 5000);
}

#[test]
fn a_pool_that_cannot_grow_is_long_from_the_start() {
    let model = long_model();
    let mut spread = growing(DeviceChoice::Cpu);
    spread.more_devices = vec![DeviceChoice::Reference];
    spread.tensor_split = vec![1.0, 1.0];
    let mut drafting = growing(DeviceChoice::Cpu);
    drafting.draft_model = Some(model.clone());
    for options in [spread, drafting] {
        let mut engine = load(&Runtime::new(), &model, &options);
        let held = engine.memory();
        assert_eq!(engine.context(), 8192);
        assert_eq!(run(&mut engine, request(1, 40, 2)).finish_reason(), FinishReason::Length);
        assert_eq!(engine.memory(), held);
        let limited = load(&Runtime::with_limit(held.total() + held.cache / 2), &model, &options);
        assert!((4096..8192).contains(&limited.context()), "{}", limited.context());
    }
}

#[test]
fn layers_on_the_gpu_and_on_the_cpu_grow_together() {
    if !gpu_or_skip() {
        return;
    }
    let fixture = Fixture::named("llama3");
    let mut engine = engine(&fixture.gguf(), GPU, |options| {
        *options = growing(GPU);
        options.gpu_layers = Some(1);
    });
    let on_each = |engine: &Engine| [engine.gpu_bytes(), engine.memory().total() - engine.gpu_bytes()];
    let before = on_each(&engine);
    check_cases(&fixture, &mut engine, "a growing pool");
    assert!(before.into_iter().zip(on_each(&engine)).all(|(before, after)| 0 < before && before < after));
}

#[test]
fn a_long_context_takes_no_layer_off_the_gpu() {
    if !gpu_or_skip() {
        return;
    }
    let model = long_model();
    let mut options = options(GPU);
    options.overlap = false;
    let usual = block_on(model.fit(&options)).unwrap();
    options.gpu_memory = Some(usual.devices[0].1.total());
    options.growing = true;
    let fit = block_on(model.fit(&options)).unwrap();
    assert_eq!((fit.context, fit.gpu_layers), (4096, usual.gpu_layers));
}

#[test]
fn a_pool_grows_beside_experts_on_the_cpu() {
    if !gpu_or_skip() {
        return;
    }
    let fixture = Fixture::named("gpt_oss");
    let mut engine = engine(&fixture.gguf(), GPU, |options| {
        *options = growing(GPU);
        options.cpu_expert_layers = Some(1);
    });
    let before = engine.gpu_bytes();
    check_cases(&fixture, &mut engine, "a growing pool");
    assert!(before < engine.gpu_bytes() && engine.gpu_bytes() < engine.memory().total());
}
