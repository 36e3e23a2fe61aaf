//! Layers on several local devices. Workers are tested in cli/tests/cluster and src/cluster.

use pollster::block_on;
use sconce::{DeviceChoice, Engine, ErrorKind};

use crate::common::{Fixture, GPU, check_cases, engine, gpu_or_skip, kinds_of_memory, options};

#[test]
fn stages_on_the_cpu_and_a_gpu_give_transformers_answers() {
    if !gpu_or_skip() {
        return;
    }
    for fixture in kinds_of_memory() {
        for (batch_tokens, sequences) in [(4, 1), (512, 4)] {
            let mut engine = engine(&fixture.gguf(), GPU, |options| {
                options.more_devices = vec![DeviceChoice::Cpu, GPU];
                options.tensor_split = vec![1.0; 3];
                options.batch_tokens = batch_tokens;
                options.sequences = sequences;
            });
            assert!(engine.device().contains(" + "), "{}", engine.device());
            check_cases(&fixture, &mut engine, &format!("spread, in steps of {batch_tokens}"));
        }
    }
}

#[test]
fn the_main_device_goes_last_and_wrong_shares_are_refused() {
    let model = Fixture::named("gemma3").gguf();
    let mut options = options(DeviceChoice::Reference);
    options.more_devices = vec![DeviceChoice::Cpu];
    options.tensor_split = vec![1.0, 2.0];
    options.main_device = Some(0);
    let placement = block_on(Engine::new(&model, &options)).unwrap().device();
    assert!(placement.ends_with("for layers 0 to 3 + reference for layers 4 to 5"), "{placement}");
    for shares in [vec![0.0, 0.0], vec![1.0, -1.0], vec![f32::NAN], vec![1.0; 3]] {
        options.tensor_split = shares;
        assert_eq!(block_on(Engine::new(&model, &options)).err().unwrap().kind(), ErrorKind::InvalidRequest);
    }
}
