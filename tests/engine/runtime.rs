//! Engines that share a runtime.

use std::task::{Context, Poll, Waker};

use pollster::block_on;
use sconce::{DeviceChoice, Engine, ErrorKind, Remedy, Runtime};

use crate::common::{Fixture, GPU, Replies, check_cases, gpu_or_skip, on_every_device, options};

on_every_device!(
    engines_take_turns_on_one_device,
    an_engine_runs_while_another_loads,
    a_limit_holds_for_all_engines
);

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
    let mut open = options.clone();
    open.gpu_layers = None;
    assert!(!block_on(runtime.has_room(&model, &open)).unwrap());
    let error = block_on(Engine::with_runtime(&runtime, &model, &options)).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    drop(first);
    block_on(Engine::with_runtime(&runtime, &model, &options)).unwrap();
}

fn an_engine_runs_while_another_loads(device: DeviceChoice) {
    let runtime = Runtime::new();
    let options = options(device);
    let fixture = Fixture::named("llama3");
    let model = fixture.gguf();
    let mut running = block_on(Engine::with_runtime(&runtime, &model, &options)).unwrap();
    let mut context = Context::from_waker(Waker::noop());

    let mut cancelled = Box::pin(Engine::with_runtime(&runtime, &model, &options));
    assert!(cancelled.as_mut().poll(&mut context).is_pending());
    assert_eq!(runtime.memory(device).total(), 2 * running.memory().total());
    drop(cancelled);
    assert_eq!(runtime.memory(device), running.memory());

    let request = running.submit(fixture.cases[1].request()).unwrap().id;
    let mut replies = Replies::default();
    let mut loading = Box::pin(Engine::with_runtime(&runtime, &model, &options));
    let mut loaded = loop {
        if let Poll::Ready(engine) = loading.as_mut().poll(&mut context) {
            break engine.unwrap();
        }
        replies.step(&mut running);
    };
    replies.finish(&mut running);
    fixture.check(&fixture.cases[1], &replies.0[&request], "beside a load");
    check_cases(&fixture, &mut loaded, "loaded beside a reply");
}

fn a_limit_holds_for_all_engines(device: DeviceChoice) {
    let model = Fixture::named("llama3").gguf();
    let mut options = options(device);
    options.context = Some(64);
    options.overlap = false;
    let held = block_on(Engine::new(&model, &options)).unwrap().memory().total();
    let runtime = Runtime::with_limit(2 * held - 1);
    assert!(block_on(runtime.has_room(&model, &options)).unwrap());
    let first = block_on(Engine::with_runtime(&runtime, &model, &options)).unwrap();
    assert!(!block_on(runtime.has_room(&model, &options)).unwrap());
    let error = block_on(Engine::with_runtime(&runtime, &model, &options)).err().unwrap();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.remedies()[0] == Remedy::Memory, "{error}");
    drop(first);
    assert!(block_on(runtime.has_room(&model, &options)).unwrap());
}
