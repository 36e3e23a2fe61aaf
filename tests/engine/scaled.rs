//! Weights with scales beside them: FP8 folders, and GGUF files in F8_E4M3 and NVFP4.
//! `tests/oracle/scaled_fixtures.py` makes them, and transformers' answers.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use safetensors::tensor::{SafeTensors, TensorView};
use sconce::{Adapter, Conversion, DeviceChoice, Model, ModelOptions, QuantizeOptions, Target};

use crate::common::{Fixture, Reply, check_cases, engine, fixture_path, on_every_device, run};

fn fixture(name: &str) -> Fixture {
    Fixture::named(&format!("../scaled/{name}"))
}

fn fp8_folders(device: DeviceChoice) {
    for fixture in ["fp8_tensors", "fp8_experts", "fp8_blocks"].map(fixture) {
        check_cases(&fixture, &mut engine(&fixture.folder(), device, |_| {}), "folder");
    }
}

fn llama_cpps_files(device: DeviceChoice) {
    for (name, format) in [("fp8_tensors", "F8_E4M3"), ("fp8_experts", "F8_E4M3"), ("nvfp4", "NVFP4")] {
        let fixture = fixture(name);
        let model = fixture.gguf();
        assert_eq!(model.weight_format(), format);
        check_cases(&fixture, &mut engine(&model, device, |_| {}), "GGUF");
    }
}

on_every_device!(fp8_folders, llama_cpps_files);

/// The folder with each projection of all experts in one tensor, as transformers holds them, or transposed, as
/// Qwen3-VL's releases have them.
fn with_experts_together(fixture: &Fixture, transposed: bool) -> Model {
    const MODULE: &str = "model.layers.0.mlp.experts";
    const EXPERTS: usize = 3;
    let read = |name| fs::read(fixture.path.join("folder").join(name)).unwrap();
    let file = read("model.safetensors");
    let apart = SafeTensors::deserialize(&file).unwrap();
    let mut together = vec![];
    for (name, parts) in [("gate_up_proj", &["gate_proj", "up_proj"][..]), ("down_proj", &["down_proj"])] {
        for ending in ["", "_scale_inv"] {
            let part =
                |expert, part| apart.tensor(&format!("{MODULE}.{expert}.{part}.weight{ending}")).unwrap();
            let first = part(0, parts[0]);
            let (size, columns) = (first.dtype().bitsize() / 8, first.shape()[1]);
            let mut shape = vec![EXPERTS, parts.len() * first.shape()[0], columns];
            let mut bytes = vec![];
            for expert in 0..EXPERTS {
                let matrix: Vec<u8> =
                    parts.iter().flat_map(|name| part(expert, name).data().to_vec()).collect();
                let column = |index| matrix.chunks(size).skip(index).step_by(columns).flatten().copied();
                bytes.extend(if transposed {
                    (0..columns).flat_map(column).collect()
                } else {
                    matrix.clone()
                });
            }
            if transposed {
                shape.swap(1, 2);
            }
            together.push((format!("{MODULE}.{name}{ending}"), first.dtype(), shape, bytes));
        }
    }
    let mut tensors =
        BTreeMap::from_iter(apart.tensors().into_iter().filter(|(name, _)| !name.starts_with(MODULE)));
    for (name, dtype, shape, bytes) in &together {
        tensors.insert(name.clone(), TensorView::new(*dtype, shape.clone(), bytes).unwrap());
    }
    let weights = safetensors::serialize(tensors, None).unwrap();
    let files = [("config.json".into(), read("config.json")), ("model.safetensors".into(), weights)];
    Model::from_files(files, &ModelOptions::default()).unwrap()
}

#[test]
fn fp8_experts_stay_small_in_every_layout() {
    let fixture = fixture("fp8_blocks");
    assert_eq!(fixture.folder().weight_format(), "F8_SCALED");
    for transposed in [false, true] {
        let model = with_experts_together(&fixture, transposed);
        assert_eq!(model.weight_format(), "F8_SCALED");
        check_cases(&fixture, &mut engine(&model, DeviceChoice::Cpu, |_| {}), "together");
    }
}

fn to(mix: &str) -> QuantizeOptions {
    QuantizeOptions::new(Target::Mix(mix.parse().unwrap()))
}

fn converted(input: &Path, options: &QuantizeOptions) -> Model {
    let scratch = tempfile::tempdir().unwrap();
    let output = scratch.path().join("model.gguf");
    let go_on = |_, _| ControlFlow::Continue(());
    Conversion::plan(input, options, &go_on).unwrap().write(&output, &go_on).unwrap();
    Model::from_files([("model.gguf".into(), fs::read(output).unwrap())], &ModelOptions::default()).unwrap()
}

#[test]
fn converting_loses_no_scale() {
    let ample = QuantizeOptions::new(Target::Size(1 << 30));
    let mut exact = to("F16");
    exact.allow_requantize = true;
    for (name, kind) in [("fp8_blocks", "folder"), ("fp8_experts", "model.gguf"), ("nvfp4", "model.gguf")] {
        let fixture = fixture(name);
        let model = converted(&fixture.path.join(kind), &exact);
        assert_eq!(model.weight_format(), "F16");
        check_cases(&fixture, &mut engine(&model, DeviceChoice::Cpu, |_| {}), "converted");
    }
    // No file may have the format that a folder's weights take in memory.
    assert_ne!(converted(&fixture("fp8_blocks").path.join("folder"), &ample).weight_format(), "F8_SCALED");
}

#[test]
fn fp8_is_quantized_as_it_loads() {
    let fixture = fixture("fp8_tensors");
    let mut options = ModelOptions::default();
    options.quantization = Some("F16".parse().unwrap());
    for kind in ["folder", "model.gguf"] {
        let model = Model::open(fixture.path.join(kind), &options).unwrap();
        assert_eq!(model.weight_format(), "F16");
        check_cases(&fixture, &mut engine(&model, DeviceChoice::Cpu, |_| {}), kind);
    }
}

/// In the folder, the scales are multiplied in before any adapter is met.
#[test]
fn adapters_are_not_scaled_with_the_weights() {
    let fixture = fixture("fp8_experts");
    let mut merging = to("F32");
    merging.adapters = vec![Adapter::new(fixture_path("adapters/qwen3_moe/all"))];
    let mut options = ModelOptions::default();
    options.adapters = merging.adapters.clone();
    let gguf = fixture.path.join("model.gguf");
    let best = |model: Model| {
        let Reply { logprobs, .. } =
            run(&mut engine(&model, DeviceChoice::Cpu, |_| {}), fixture.cases[1].request());
        (logprobs[0][0].token, logprobs[0][0].logprob)
    };
    let agree = |a: (u32, f32), b: (u32, f32)| a.0 == b.0 && (a.1 - b.1).abs() <= fixture.tolerance;
    let expected = best(Model::open(fixture.path.join("folder"), &options).unwrap());
    assert!(!agree(best(fixture.gguf()), expected), "the adapter changes nothing");
    for actual in [Model::open(&gguf, &options).unwrap(), converted(&gguf, &merging)].map(best) {
        assert!(agree(actual, expected), "{actual:?}, not {expected:?}");
    }
}

#[test]
fn a_scale_of_another_shape_is_refused() {
    let mut file = fs::read(fixture("fp8_experts").path.join("model.gguf")).unwrap();
    let name = b"blk.1.ffn_up_exps.scale";
    // After its name come the number of its dimensions, and the first of them.
    let size = file.windows(name.len()).position(|window| window == name).unwrap() + name.len() + 4;
    file[size] -= 1;
    let error = Model::from_files([("model.gguf".into(), file)], &ModelOptions::default()).unwrap_err();
    assert!(error.to_string().contains("blk.1.ffn_up_exps.scale has shape [4]"), "{error}");
}
