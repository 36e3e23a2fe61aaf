//! Every tiny model gives transformers' answers, from both kinds of file and on every device.

mod common;

use std::fs;

use common::{Fixture, check_cases, engine, on_every_device};
use sconce::{DeviceChoice, Model, ModelOptions};
use serde_json::{Value, json};

fn agrees_with_transformers(name: &str, device: DeviceChoice) {
    let fixture = Fixture::named(name);
    for (kind, model) in [("folder", fixture.folder()), ("GGUF", fixture.gguf())] {
        check_cases(&fixture, &mut engine(&model, device, |_| {}), kind);
    }
}

macro_rules! fixtures {
    ($($name:ident),+) => {
        const TESTED: &[&str] = &[$(stringify!($name)),+];

        $(fn $name(device: DeviceChoice) {
            agrees_with_transformers(stringify!($name), device);
        })+

        on_every_device!($($name),+);
    };
}

fixtures!(
    llama2,
    llama3,
    mistral,
    linear,
    yarn,
    ministral3,
    qwen2,
    qwen3,
    qwen3_moe,
    qwen3_5,
    qwen3_5_moe,
    gemma3,
    gemma4,
    gemma4_shared,
    gemma4_moe,
    gpt_oss,
    gpt_oss_mxfp4,
    granite,
    granite4,
    k_and_iq
);

fn q_k_and_v_in_one_matrix(device: DeviceChoice) {
    for fixture in ["qwen2", "qwen3_5_moe", "gemma4"].map(Fixture::named) {
        let model = Model::open(fixture.path.join("qkv.gguf"), &ModelOptions::default()).unwrap();
        check_cases(&fixture, &mut engine(&model, device, |_| {}), "joined");
    }
}

on_every_device!(q_k_and_v_in_one_matrix);

#[test]
fn no_fixture_is_left_out() {
    for entry in fs::read_dir(Fixture::named(TESTED[0]).path.join("..")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        assert!(!entry.path().is_dir() || TESTED.contains(&name.as_str()), "add {name} to `fixtures!`");
    }
}

#[test]
fn granite_with_mamba_layers_or_experts_is_refused_by_name() {
    let folder = Fixture::named("granite4").path.join("folder");
    let read = |name: &str| fs::read(folder.join(name)).unwrap();
    for (key, value, mention) in [
        ("layer_types", json!(["mamba", "attention"]), "Mamba layers"),
        ("layer_types", json!(null), "Mamba layers"),
        ("num_local_experts", json!(4), "with experts"),
        ("logits_scaling", json!(0), "`logits_scaling` is 0"),
    ] {
        let mut config: Value = serde_json::from_slice(&read("config.json")).unwrap();
        config[key] = value;
        let files = [
            ("config.json".into(), config.to_string().into_bytes()),
            ("model.safetensors".into(), read("model.safetensors")),
        ];
        let error = Model::from_files(files, &ModelOptions::default()).unwrap_err();
        assert!(error.to_string().contains(mention), "{error}");
    }
}
