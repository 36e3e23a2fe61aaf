//! Folders as GGUF files, and the figures that judge a quantization.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use pollster::block_on;
use sconce::{
    Baseline, Calibration, Contents, Conversion, Corpus, DeviceChoice, EngineOptions, Model, ModelOptions,
    Perplexity, QuantizeOptions, Target,
};
use serde_json::{Value, json};

use crate::common::{Fixture, check_cases, engine, on_every_device, options};

on_every_device!(perplexity_is_transformers, importance_is_the_references);

fn go_on(_: u64, _: u64) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

fn convert(input: &Path, output: &Path, mix: &str) -> sconce::Result<Model> {
    Conversion::plan(input, &QuantizeOptions::new(Target::Mix(mix.parse()?)), &go_on)?
        .write(output, &go_on)?;
    Model::open(output, &ModelOptions::default())
}

fn corpus(chunks: u32) -> Corpus {
    Corpus::new((0..40 * chunks + 3).map(|index| index * index % 59).collect(), 40).unwrap()
}

#[test]
fn every_converted_family_gives_transformers_answers() {
    let scratch = tempfile::tempdir().unwrap();
    let mut count = 0;
    for entry in fs::read_dir(Fixture::named("yarn").path.parent().unwrap()).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            let fixture = Fixture::named(entry.file_name().to_str().unwrap());
            let model = convert(&fixture.path.join("folder"), &scratch.path().join(entry.file_name()), "F16")
                .unwrap();
            check_cases(&fixture, &mut engine(&model, DeviceChoice::Cpu, |_| {}), "converted");
            count += 1;
        }
    }
    assert!(count >= 17);
}

#[test]
fn settings_that_gguf_has_no_key_for_are_refused() {
    let cases = [
        ("gpt_oss", "/swiglu_limit", json!(5.0), "activation"),
        ("gemma3", "/text_config/query_pre_attn_scalar", json!(9), "attention scale"),
        ("qwen2", "/use_sliding_window", json!(true), "sliding window"),
        (
            "gemma3",
            "/text_config/rope_parameters",
            json!({ "sliding_attention": { "rope_type": "linear", "factor": 2 } }),
            "RoPE",
        ),
    ];
    for (name, pointer, value, words) in cases {
        let scratch = tempfile::tempdir().unwrap();
        for file in fs::read_dir(Fixture::named(name).path.join("folder")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), scratch.path().join(file.file_name())).unwrap();
        }
        let path = scratch.path().join("config.json");
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config.pointer_mut(parent).unwrap()[key] = value;
        fs::write(&path, config.to_string()).unwrap();
        let message =
            convert(scratch.path(), &scratch.path().join("out.gguf"), "F16").unwrap_err().to_string();
        assert!(message.contains("GGUF cannot describe") && message.contains(words), "{message}");
    }
}

/// The scored half of this chunk lies within transformers' continuation. Two of them must not affect each other.
fn perplexity_is_transformers(device: DeviceChoice) {
    for fixture in ["gpt_oss", "qwen3_5"].map(Fixture::named) {
        let case = &fixture.cases[1];
        let chunk = [&case.prompt[..], &case.tokens].concat();
        let scored = &case.logprobs[chunk.len() / 2 + 1 - case.prompt.len()..];
        let loss = -scored.iter().map(|ranking| f64::from(ranking[0].1)).sum::<f64>() / scored.len() as f64;
        let corpus = Corpus::new(chunk.repeat(2), chunk.len()).unwrap();
        let mut options = options(device);
        options.batch_tokens = 13;
        let found = block_on(Perplexity::measure(&fixture.gguf(), &options, &corpus, Baseline::None, &go_on))
            .unwrap();
        assert_eq!(found.tokens, 2 * scored.len() as u64);
        assert!((found.value.ln() - loss).abs() < 0.005, "{} and {}", found.value, loss.exp());
    }
}

#[test]
fn a_base_model_and_its_record_give_one_divergence() {
    let scratch = tempfile::tempdir().unwrap();
    let fixture = Fixture::named("llama3");
    let base = fixture.folder();
    let record = scratch.path().join("base.logits");
    let coarse = convert(&fixture.path.join("folder"), &scratch.path().join("q.gguf"), "Q4_0").unwrap();
    let measure = |model, corpus: &Corpus, baseline| {
        block_on(Perplexity::measure(model, &options(DeviceChoice::Cpu), corpus, baseline, &go_on))
    };
    let own = measure(&base, &corpus(3), Baseline::Record(&record)).unwrap();
    let [direct, recorded] = [Baseline::Model(&base), Baseline::Recorded(&record)].map(|baseline| {
        measure(&coarse, &Corpus::recorded(&record).unwrap(), baseline).unwrap().divergence.unwrap()
    });
    assert!(direct.mean > 0.01 && (direct.mean - recorded.mean).abs() < 1e-4, "{direct:?} {recorded:?}");
    assert!(direct.top_agreement < 1.0 && direct.top_agreement == recorded.top_agreement);
    assert_eq!(direct.base_perplexity, own.value);
    let itself = measure(&base, &corpus(3), Baseline::Model(&base)).unwrap().divergence.unwrap();
    assert_eq!((itself.mean, itself.top_agreement), (0.0, 1.0));

    let other = Fixture::named("yarn").gguf();
    let model_file = scratch.path().join("q.gguf");
    let refusals = [
        (measure(&base, &corpus(3), Baseline::Model(&other)), "another vocabulary"),
        (measure(&other, &corpus(3), Baseline::Recorded(&record)), "163 tokens"),
        (measure(&base, &corpus(4), Baseline::Recorded(&record)), "another text"),
        (measure(&base, &corpus(3), Baseline::Recorded(&model_file)), "not a whole file"),
        (measure(&base, &corpus(3), Baseline::Record(&model_file)), "not replaced"),
    ];
    for (result, words) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

/// Each tensor's name and values. tests/oracle/quantizing.py compares the file with llama-imatrix's.
fn importance(model: &Model, options: &EngineOptions) -> Vec<(String, Vec<f32>)> {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("imatrix.gguf");
    let mut calibration = Calibration::default();
    calibration.output_head = true;
    block_on(calibration.collect(model, options, &corpus(2), &path, &go_on)).unwrap();
    let bytes = fs::read(&path).unwrap();
    let tensors = Contents::open(&path).unwrap().tensors;
    let mut end = bytes.len();
    let read = |tensor: sconce::TensorInfo| {
        end -= tensor.bytes.next_multiple_of(32) as usize;
        (
            tensor.name,
            bytes[end..][..tensor.bytes as usize]
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(f32::from_le_bytes)
                .collect(),
        )
    };
    tensors.into_iter().rev().map(read).collect()
}

fn importance_is_the_references(device: DeviceChoice) {
    for fixture in ["qwen3_5_moe", "gemma4_shared"].map(Fixture::named) {
        let expected = importance(&fixture.gguf(), &options(DeviceChoice::Reference));
        assert_eq!(expected[0].1.len(), 1);
        let model = Model::open_as_gguf(fixture.path.join("folder"), &ModelOptions::default()).unwrap();
        let mut options = options(device);
        // Several steps a chunk, and on a GPU several stages.
        options.batch_tokens = 17;
        options.gpu_layers = Some(1);
        options.cpu_experts = true;
        let found = importance(&model, &options);
        assert_eq!(found.len(), expected.len());
        for ((name, found), (wanted, expected)) in found.iter().zip(&expected) {
            let is_near = |(found, expected): (&f32, &f32)| (found - expected).abs() <= 0.02 * expected;
            assert!(
                name == wanted && found.iter().zip(expected).all(is_near),
                "{name}: {found:?}, not {expected:?}"
            );
        }
    }
}
