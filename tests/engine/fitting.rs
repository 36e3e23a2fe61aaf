//! Models that are larger than the GPU's memory.

use pollster::block_on;
use sconce::{DeviceChoice, Engine, EngineOptions, ErrorKind, Request, Runtime};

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
        let error = block_on(Engine::new(&Fixture::named("llama3").gguf(), &options)).err().unwrap();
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

#[test]
fn as_few_experts_move_as_must_and_every_split_gives_the_same_tokens() {
    if !gpu_or_skip() {
        return;
    }
    let fixture = Fixture::named("gpt_oss");
    let model = fixture.gguf();
    let needs = [0, 1, 2].map(|layers| {
        gpu_bytes(&fixture, |options| {
            small(options);
            options.cpu_expert_layers = Some(layers);
        })
    });
    let capped = |cap| {
        let mut options = options(GPU);
        small(&mut options);
        options.gpu_memory = Some(cap);
        options
    };
    let split = |options: &EngineOptions| {
        let fit = block_on(model.fit(options)).unwrap();
        (fit.gpu_layers, fit.cpu_expert_layers)
    };
    for (cap, expected) in
        [(needs[0], (2, 0)), (needs[0] - 1, (2, 1)), (needs[1] - 1, (2, 2)), (needs[2] - 1, (1, 2))]
    {
        let options = capped(cap);
        assert_eq!(split(&options), expected);
        let runtime = Runtime::new();
        // A server then unloads other models first.
        assert_eq!(block_on(runtime.has_room(&model, &options)).unwrap(), expected == (2, 0));
        let mut engine = block_on(Engine::with_runtime(&runtime, &model, &options)).unwrap();
        assert_eq!(engine.memory(), runtime.memory(DeviceChoice::Auto));
        assert!(engine.gpu_bytes() <= cap);
        check_cases(
            &fixture,
            &mut engine,
            &format!("{expected:?} layers on the GPU and with experts on the host"),
        );
    }

    let mut named = capped(needs[0] - 1);
    named.cpu_expert_layers = Some(0);
    assert_eq!(split(&named), (1, 0));
    (named.cpu_expert_layers, named.gpu_layers) = (None, Some(2));
    assert_eq!(split(&named), (2, 0));
}

#[test]
#[cfg(feature = "cuda")]
fn experts_run_on_the_host_beside_cuda() {
    let cuda = DeviceChoice::Cuda(0);
    if crate::common::opens_or_skip(cuda, "CUDA is missing") {
        let fixture = Fixture::named("qwen3_moe");
        let mut engine = engine(&fixture.gguf(), cuda, |options| options.cpu_experts = true);
        assert!(engine.device().starts_with("cuda") && engine.device().contains("+ cpu"));
        check_cases(&fixture, &mut engine, "experts on the host");
    }
}

#[test]
fn verify_holds_the_hosts_experts_to_the_cpus_rounding() {
    if gpu_or_skip() {
        let mut options = options(GPU);
        options.cpu_experts = true;
        // The steps that fill the context stream, and the first that are checked do not.
        let diagnosis =
            block_on(sconce::verify(&Fixture::named("gpt_oss_mxfp4").gguf(), &options, 60)).unwrap();
        assert!(diagnosis.faults.is_empty() && diagnosis.passed > 0, "{:?}", diagnosis.faults);
    }
}
