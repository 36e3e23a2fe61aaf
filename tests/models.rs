//! Every tiny model gives transformers' answers, from both kinds of file and on every device.

mod common;

use std::fs;

use common::{Fixture, check_cases, engine, on_every_device};
use sconce::{DeviceChoice, EngineOptions, Model, ModelOptions};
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
    granite4_hybrid,
    gemma2,
    gemma4_unified,
    phi3,
    phi4,
    smollm3,
    olmo2,
    olmo3,
    mixtral,
    qwen3_next,
    glm4_moe,
    glm4_moe_lite,
    deepseek_v3,
    lfm2,
    lfm2_moe,
    lfm3,
    nemotron_h,
    nemotron_h_moe,
    qwen4,
    qwen4_exp,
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
fn settings_that_a_hybrid_cannot_have_are_refused_by_name() {
    for (name, key, value, mention) in [
        ("granite4", "logits_scaling", json!(0), "`logits_scaling` is 0"),
        ("granite4_hybrid", "time_step_limit", json!([0.0, 0.5]), "`time_step_limit`"),
        ("granite4_hybrid", "mamba_n_groups", json!(3), "3 groups"),
        ("nemotron_h", "hybrid_override_pattern", json!("M?-"), "`hybrid_override_pattern` is `?`"),
        ("lfm2", "is_causal", json!(false), "`is_causal`"),
        ("deepseek_v3", "n_group", json!(2), "1 of 2 groups"),
        ("qwen4", "indexer_budget", json!(13), "13 positions in blocks of 4"),
        ("qwen4_exp", "ngram_size", json!(2), "n-grams"),
        ("qwen4_exp", "ple_layer_ids", json!([0]), "`ple_layer_ids` has 0"),
    ] {
        let read = |file: &str| fs::read(Fixture::named(name).path.join("folder").join(file)).unwrap();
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

#[test]
fn the_cache_of_latent_attention_holds_only_the_latent() {
    let model = Model::synthetic(&"glm-4.7-flash:Q4_0".parse().unwrap()).unwrap();
    let mut options = EngineOptions::default();
    options.context = Some(1024);
    options.sequences = 1;
    assert_eq!(model.memory(&options).unwrap().cache, 47 * 1024 * (512 + 64) * 2);
}
