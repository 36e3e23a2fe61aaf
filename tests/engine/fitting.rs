//! Models that are larger than the GPU's memory.

use pollster::block_on;
use sconce::{EngineOptions, ErrorKind, Request};

use crate::common::{Fixture, GPU, check_cases, engine, gpu_or_skip, options};

/// What the GPU holds with these options.
fn gpu_bytes(fixture: &Fixture, adjust: impl FnOnce(&mut EngineOptions)) -> u64 {
    let mut options = options(GPU);
    // Fitting gives up the memory for overlapping steps before anything else.
    options.overlap = false;
    adjust(&mut options);
    let fit = block_on(fixture.gguf().fit(&options)).unwrap();
    fit.devices.iter().filter(|(name, _)| name.starts_with("gpu")).map(|(_, memory)| memory.total()).sum()
}

fn small(options: &mut EngineOptions) {
    options.context = Some(128);
    options.sequences = 3;
    options.batch_tokens = 20;
}

#[test]
fn as_many_layers_as_fit_run_on_the_gpu() {
    if !gpu_or_skip() {
        return;
    }
    let fixture = Fixture::named("mistral");
    let [one, two] = [1, 2].map(|layers| {
        gpu_bytes(&fixture, |options| {
            small(options);
            options.gpu_layers = Some(layers);
        })
    });
    for (cap, layers, devices) in [(one - 1, 0, 1), (one, 1, 2), (two - 1, 1, 2), (two, 2, 2)] {
        let mut capped = options(GPU);
        small(&mut capped);
        capped.gpu_memory = Some(cap);
        assert_eq!(block_on(fixture.gguf().fit(&capped)).unwrap().gpu_layers, layers);
        let mut engine = engine(&fixture.gguf(), GPU, |options| *options = capped);
        assert_eq!((engine.device().split(" + ").count(), engine.context()), (devices, 128));
        check_cases(&fixture, &mut engine, &format!("{cap} bytes on the GPU"));
    }
}

#[test]
fn a_context_that_was_not_given_shrinks() {
    if !gpu_or_skip() {
        return;
    }
    let fixture = Fixture::named("llama3");
    let cap = gpu_bytes(&fixture, |options| options.context = Some(160));
    let mut engine =
        engine(&fixture.gguf(), GPU, |options| (options.gpu_memory, options.least_context) = (Some(cap), 64));
    assert_eq!((engine.context(), engine.device().contains("cpu")), (160, false));
    assert_eq!(engine.submit(Request::new(vec![1; 160])).unwrap_err().kind(), ErrorKind::ContextOverflow);
    check_cases(&fixture, &mut engine, "a shrunken context");
}

#[test]
fn layers_that_were_given_and_exceed_the_cap_are_refused() {
    if gpu_or_skip() {
        let mut options = options(GPU);
        options.gpu_layers = Some(1);
        options.gpu_memory = Some(1000);
        let error = block_on(sconce::Engine::new(&Fixture::named("llama3").gguf(), &options)).err().unwrap();
        assert!(
            error.kind() == ErrorKind::OutOfMemory && error.remedies().contains(&sconce::Remedy::GpuMemory),
            "{error}"
        );
    }
}

#[test]
fn experts_run_on_the_host() {
    if !gpu_or_skip() {
        return;
    }
    for (name, gpu_layers) in
        [("gpt_oss", None), ("qwen3_5_moe", None), ("gemma4_moe", None), ("qwen3_moe", Some(1))]
    {
        let fixture = Fixture::named(name);
        let [all, without_experts] = [false, true].map(|cpu_experts| {
            let mut options = options(GPU);
            small(&mut options);
            options.cpu_experts = cpu_experts;
            options.gpu_layers = gpu_layers;
            options
        });
        let [before, after] = [&all, &without_experts].map(|options| {
            let devices = block_on(fixture.gguf().fit(options)).unwrap().devices;
            devices.iter().find(|(name, _)| name.starts_with("gpu")).unwrap().1.weights
        });
        assert!(after < before, "{name}");
        let mut engine = engine(&fixture.gguf(), GPU, |options| *options = without_experts);
        assert_eq!(engine.device().split(" + ").count(), 2, "{}", engine.device());
        check_cases(&fixture, &mut engine, "experts on the host");
    }
}
