//! Engines that share a runtime.

use pollster::block_on;
use sconce::{DeviceChoice, Engine, ErrorKind, Runtime};

use crate::common::{Fixture, GPU, Replies, gpu_or_skip, on_every_device, options};

on_every_device!(engines_take_turns_on_one_device);

fn engines_take_turns_on_one_device(device: DeviceChoice) {
    let runtime = Runtime::new();
    let fixtures = ["llama3", "qwen3_5"].map(Fixture::named);
    let mut held = vec![0];
    let mut running = vec![];
    for fixture in &fixtures {
        let mut engine = block_on(Engine::with_runtime(&runtime, &fixture.gguf(), &options(device))).unwrap();
        let request = engine.submit(fixture.cases[1].request()).unwrap().id;
        running.push((engine, Replies::default(), request));
        held.push(runtime.memory(device).total());
    }
    assert!(held.is_sorted_by(|less, more| less < more), "{held:?}");
    assert_eq!(runtime.memory(DeviceChoice::Auto), runtime.memory(device));
    while running.iter().any(|(engine, ..)| !engine.is_idle()) {
        running.iter_mut().for_each(|(engine, replies, _)| _ = replies.step(engine));
    }
    for fixture in fixtures.iter().rev() {
        assert_eq!(held.pop(), Some(runtime.memory(device).total()));
        let (_, replies, request) = running.pop().unwrap();
        fixture.check(&fixture.cases[1], &replies.0[&request], "beside another engine");
    }
    assert_eq!(runtime.memory(device).total(), 0);
}

#[test]
fn a_limit_on_a_gpu_holds_for_all_its_engines_together() {
    if !gpu_or_skip() {
        return;
    }
    let runtime = Runtime::new();
    let model = Fixture::named("llama3").gguf();
    let mut options = options(GPU);
    options.context = Some(64);
    options.gpu_layers = Some(99);
    options.overlap = false;
    let first = block_on(Engine::with_runtime(&runtime, &model, &options)).unwrap();
    options.gpu_memory = Some(2 * runtime.memory(GPU).total() - 1);
    let error = block_on(Engine::with_runtime(&runtime, &model, &options)).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    drop(first);
    block_on(Engine::with_runtime(&runtime, &model, &options)).unwrap();
}
