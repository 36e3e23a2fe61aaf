//! A GPU that refuses a buffer stays usable.

use pollster::block_on;

use super::model;
use crate::backend::Device;
use crate::backend::suite::tests::adapter;
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::engine::runner::Runner;
use crate::engine::stages::Stages;
use crate::{Engine, EngineOptions, ErrorKind, Event, Request, Result, Runtime};

fn load(gpu: &Gpu, options: &EngineOptions) -> Result<Engine> {
    let model = model(&["models/llama3/folder"]);
    let runtime = Runtime::new();
    let stages = block_on(Stages::load(&runtime, Box::new(gpu.clone()), &model, options))?;
    Ok(Engine::on(&runtime, Runner::on(&runtime, stages, &model, options), None, &model, options))
}

fn reply(engine: &mut Engine) -> Vec<(u32, f32)> {
    let prompt = (3..23).collect();
    let request = Request { seed: Some(1), max_tokens: Some(24), ignore_eos: true, ..Request::new(prompt) };
    engine.submit(Request { reuse_prefix: false, ..request }).unwrap();
    let mut tokens = vec![];
    while !engine.is_idle() {
        for event in block_on(engine.step()).unwrap() {
            if let Event::Token { token, logprob, .. } = event {
                tokens.push((token, logprob));
            }
        }
    }
    assert_eq!(tokens.len(), 24);
    tokens
}

#[test]
fn a_refused_buffer_harms_neither_a_growing_pool_nor_another_engine() {
    let Some(gpu) = adapter(block_on(Gpu::open(0, Restrictions::default()))) else { return };
    let fixed = EngineOptions { gpu_layers: Some(99), ..EngineOptions::default() };
    let mut other = load(&gpu, &fixed).unwrap();
    let expected = reply(&mut other);

    let mut growing =
        load(&gpu, &EngineOptions { growing: true, first_pool_tokens: 32, ..fixed.clone() }).unwrap();
    // By then, some of the caches have moved.
    gpu.refuse_after(3);
    assert_eq!(reply(&mut growing), expected);
    assert_eq!(growing.stats().pages, 2);

    let before = gpu.allocated_bytes();
    gpu.refuse_after(12);
    let error = load(&gpu, &EngineOptions { overlap: false, context: Some(64), ..fixed }).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    assert!(!gpu.has_failed());
    assert_eq!(reply(&mut other), expected);

    let held = growing.gpu_bytes();
    drop(growing);
    if let (Some(before), Some(after)) = (before, gpu.allocated_bytes()) {
        assert!(after + held / 2 < before, "{before} bytes less {held} are not {after}");
    }
}
