//! LoRA adapters, against peft. `tests/oracle/adapter_fixtures.py` makes them.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use sconce::{Adapter, Conversion, DeviceChoice, Model, ModelOptions, QuantizeOptions, Request, Target};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::common::{
    Case, Fixture, GPU, engine, fixture_path, gpu_or_skip, on_every_device, options, run, run_all,
};

const TOLERANCE: f32 = 0.02;
const BASES: [&str; 7] = ["gemma4_shared", "gpt_oss", "granite4", "llama3", "qwen2", "qwen3_5", "qwen3_moe"];

on_every_device!(requests_with_different_adapters_share_a_batch);

#[derive(Deserialize)]
struct Answers {
    cases: Vec<Mixed>,
    /// With the adapter of that name, which llama.cpp's converter takes.
    plain: Case,
}

/// With the adapters `all` and `few`.
#[derive(Deserialize)]
struct Mixed {
    scales: Vec<f32>,
    #[serde(flatten)]
    answer: Case,
}

impl Mixed {
    fn request(&self) -> Request {
        let mut request = self.answer.request();
        request.adapters = Some(self.scales.clone());
        request
    }
}

fn file(base: &str, name: &str) -> PathBuf {
    fixture_path("adapters").join(base).join(name)
}

fn answers(base: &str) -> Answers {
    serde_json::from_slice(&fs::read(file(base, "answers.json")).unwrap()).unwrap()
}

/// The base model's folder, and its GGUF file.
fn both_kinds(base: &str) -> [PathBuf; 2] {
    let path = Fixture::named(base).path;
    let files = fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path());
    [path.join("folder"), files.filter(|file| file.extension().is_some_and(|it| it == "gguf")).min().unwrap()]
}

fn open(model: &Path, adapters: &[PathBuf]) -> sconce::Result<Model> {
    let mut options = ModelOptions::default();
    options.adapters = adapters.iter().map(Adapter::new).collect();
    Model::open(model, &options)
}

fn requests_with_different_adapters_share_a_batch(device: DeviceChoice) {
    for base in BASES {
        let Answers { cases, .. } = answers(base);
        for path in both_kinds(base) {
            let model = open(&path, &["all", "few"].map(|name| file(base, name))).unwrap();
            let mut engine = engine(&model, device, |options| options.sequences = cases.len());
            for (case, reply) in cases.iter().zip(run_all(&mut engine, cases.iter().map(Mixed::request))) {
                case.answer.check(&reply, TOLERANCE, &format!("{}, {:?}", path.display(), case.scales));
            }
        }
    }
}

#[test]
fn adapted_experts_run_on_the_host() {
    if !gpu_or_skip() {
        return;
    }
    let base = "qwen3_moe";
    let Answers { cases, .. } = answers(base);
    let model = open(&both_kinds(base)[1], &["all", "few"].map(|name| file(base, name))).unwrap();
    let mut engine =
        engine(&model, GPU, |options| (options.sequences, options.cpu_experts) = (cases.len(), true));
    for (case, reply) in cases.iter().zip(run_all(&mut engine, cases.iter().map(Mixed::request))) {
        case.answer.check(&reply, TOLERANCE, &format!("{:?}", case.scales));
    }
}

#[test]
fn gguf_adapters_apply_to_both_kinds_of_file() {
    let converted: Vec<_> = BASES.into_iter().filter(|base| file(base, "plain.gguf").exists()).collect();
    assert!(converted.len() >= 5);
    for base in converted {
        let Answers { plain, .. } = answers(base);
        for path in both_kinds(base) {
            let model = open(&path, &[file(base, "plain.gguf")]).unwrap();
            let reply = run(&mut engine(&model, DeviceChoice::Cpu, |_| {}), plain.request());
            plain.check(&reply, TOLERANCE, &path.display().to_string());
        }
    }
}

#[test]
fn quantize_merges_them() {
    let scratch = tempfile::tempdir().unwrap();
    let output = scratch.path().join("merged.gguf");
    for base in BASES {
        let Answers { plain, cases } = answers(base);
        let mut mixes = vec![(vec![("plain", 1.0)], &plain)];
        if base != "gemma4_shared" && base != "granite4" {
            // Those share their embedding with their head.
            mixes.push((vec![("all", cases[3].scales[0]), ("few", cases[3].scales[1])], &cases[3].answer));
        }
        for (adapters, answer) in mixes {
            let mut options = QuantizeOptions::new(Target::Mix("F32".parse().unwrap()));
            for (name, scale) in adapters {
                let mut adapter = Adapter::new(file(base, name));
                adapter.scale = scale;
                options.adapters.push(adapter);
            }
            let go_on = |_, _| ControlFlow::Continue(());
            Conversion::plan(&both_kinds(base)[0], &options, &go_on).unwrap().write(&output, &go_on).unwrap();
            let mut engine = engine(&open(&output, &[]).unwrap(), DeviceChoice::Cpu, |_| {});
            answer.check(&run(&mut engine, answer.request()), TOLERANCE, base);
        }
    }
}

#[test]
fn only_the_same_scales_share_a_prefix() {
    let model = open(&both_kinds("llama3")[0], &[file("llama3", "few")]).unwrap();
    let mut engine = engine(&model, DeviceChoice::Cpu, |_| {});
    let case = answers("llama3").plain;
    let cached = [None, Some(0.0), Some(0.5), Some(1.0)].map(|scale| {
        let mut request = case.request();
        request.adapters = scale.map(|scale| vec![scale]);
        run(&mut engine, request).cached_tokens > 0
    });
    assert_eq!(cached, [false, false, false, true]);

    for scales in [vec![], vec![1.0, 1.0], vec![f32::NAN]] {
        let mut request = case.request();
        request.adapters = Some(scales);
        assert_eq!(request.check(&model, &options(DeviceChoice::Cpu)).unwrap_err().field(), Some("lora"));
    }
}

#[test]
fn another_models_adapter_is_refused_by_its_tensor() {
    let [folder, gguf] = both_kinds("llama3");
    let refusal = |model, base, name| open(model, &[file(base, name)]).unwrap_err().to_string();
    for model in [&folder, &gguf] {
        assert!(refusal(model, "gemma4_shared", "few").contains("q_proj.lora_"));
        assert!(refusal(model, "qwen2", "plain.gguf").contains("general.architecture"));
    }
    assert!(open(&folder, &[gguf]).unwrap_err().to_string().contains("no LoRA adapter"));
}

#[test]
fn a_setting_that_is_not_computed_is_refused_by_name() {
    let scratch = tempfile::tempdir().unwrap();
    let own = |name| file("llama3", "few").join(name);
    fs::copy(own("adapter_model.safetensors"), scratch.path().join("adapter_model.safetensors")).unwrap();
    for (key, value) in [
        ("use_dora", json!(true)),
        ("bias", json!("all")),
        ("modules_to_save", json!(["lm_head"])),
        ("init_lora_weights", json!("pissa")),
        ("alora_invocation_tokens", json!([1, 2])),
        ("layer_replication", json!([[0, 2]])),
        ("peft_type", json!("IA3")),
        ("of_a_later_release", json!({ "on": true })),
    ] {
        let mut config: Value =
            serde_json::from_slice(&fs::read(own("adapter_config.json")).unwrap()).unwrap();
        config[key] = value;
        fs::write(scratch.path().join("adapter_config.json"), config.to_string()).unwrap();
        let error = open(&both_kinds("llama3")[0], &[scratch.path().into()]).unwrap_err();
        assert!(error.to_string().contains(key), "{error}");
    }
}
