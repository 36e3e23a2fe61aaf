//! Long steps bring the host's experts to the GPU.

use pollster::block_on;

use super::model;
use crate::backend::Device;
use crate::backend::suite::tests::adapter;
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::engine::runner::Runner;
use crate::engine::stages::Stages;
use crate::{Engine, EngineOptions, Event, Request, Runtime};

struct Reply {
    tokens: Vec<u32>,
    /// Of the first token, which the prompt's step gives.
    logprob: f32,
    /// For each step, the kernels that have run on the CPU so far.
    on_cpu: Vec<usize>,
}

fn reply(gpu: &Gpu, options: EngineOptions, length: u32) -> Reply {
    let model = model(&["models/gpt_oss_mxfp4/folder"]);
    let options = EngineOptions { context: Some(80), overlap: false, ..options };
    let runtime = Runtime::new();
    let stages = block_on(Stages::load(&runtime, Box::new(gpu.clone()), &model, &options)).unwrap();
    let mut engine =
        Engine::on(&runtime, Runner::on(&runtime, stages, &model, &options), None, &model, &options);
    let mut request = Request::new((0..length).map(|index| index * 7 % 61).collect());
    (request.max_tokens, request.ignore_eos, request.sampling.temperature) = (Some(3), true, 0.0);
    engine.submit(request).unwrap();
    let mut tokens = vec![];
    let mut on_cpu = vec![];
    while !engine.is_idle() {
        for event in block_on(engine.step()).unwrap() {
            if let Event::Token { token, logprob, .. } = event {
                tokens.push((token, logprob));
            }
        }
        on_cpu.push((engine.runner.stages.counters().dispatches - gpu.dispatches()) as usize);
    }
    Reply { logprob: tokens[0].1, tokens: tokens.into_iter().map(|(token, _)| token).collect(), on_cpu }
}

#[test]
fn a_long_step_runs_the_hosts_experts_on_the_gpu() {
    let Some(gpu) = adapter(block_on(Gpu::open(0, Restrictions::default()))).filter(Gpu::streams) else {
        return;
    };
    let hosted = || EngineOptions { cpu_experts: true, ..EngineOptions::default() };
    // For 2 of 4 experts in MXFP4.
    let least = 54;
    let resident = reply(&gpu, EngineOptions::default(), least);

    // Both layers pass through one room, and only their own weights give these very bits.
    let streamed = reply(&gpu, hosted(), least);
    assert_eq!((&streamed.tokens, streamed.logprob), (&resident.tokens, resident.logprob));
    // Each layer has two products and a sum.
    assert_eq!(streamed.on_cpu, [0, 6, 12]);

    assert_eq!(reply(&gpu, hosted(), least - 1).on_cpu, [6, 12, 18]);
    for options in [
        EngineOptions { stream_experts: false, ..hosted() },
        EngineOptions { deterministic: true, ..hosted() },
    ] {
        let unstreamed = reply(&gpu, options, least);
        assert_eq!((&unstreamed.tokens, &unstreamed.on_cpu[..]), (&resident.tokens, &[6, 12, 18][..]));
    }
}
