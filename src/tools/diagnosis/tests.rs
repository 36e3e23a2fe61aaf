//! Faults are planted in the shaders, and must be caught and located.

use std::time::Duration;

use pollster::block_on;

use super::doctor::examine;
use super::tune::contest;
use super::verify::verify_on;
use super::*;
use crate::backend::suite::{TABLES, tests::adapter};
use crate::backend::wgpu::{Gpu, Kernels, Restrictions, Work};
use crate::backend::{Device, DeviceChoice, self_test};
use crate::graph::Capacity;
use crate::{EngineOptions, Model, ModelOptions};

/// A piece of WGSL, and what replaces it.
type Fault = (&'static str, &'static str);

const WRONG_GATE: Fault = ("return gate * sigmoid(gate) * up;", "return gate * sigmoid(gate + 0.1) * up;");
const WRONG_SUBGROUP_SUM: Fault = ("sum += subgroupShuffleXor", "sum -= subgroupShuffleXor");
const WRONG_MATRICES: Fault = ("&halves[at], stride", "&halves[at], stride - 8u");
const WRONG_MATRIX_ATTENTION: Fault = ("LIFT * exp(", "LIFT * exp2(");
const NO_WINDOW: Fault = ("p.window", "0x7fffffffu");
const SUMS_IN_F16: Fault =
    ("output[index] = result;", "output[index] = select(result, 65504.0, result > 65504.0);");

fn faulty(planted: Fault) -> Option<Box<dyn Device>> {
    faulty_with(Kernels::Float, planted)
}

fn faulty_with(kernels: Kernels, planted: Fault) -> Option<Box<dyn Device>> {
    let restrictions = Restrictions { planted: Some(planted), ..Restrictions::to(kernels) };
    adapter(block_on(Gpu::open(0, restrictions))).map(|gpu| Box::new(gpu) as _)
}

fn folder(name: &str) -> String {
    format!("{}/tests/fixtures/models/{name}/folder", env!("CARGO_MANIFEST_DIR"))
}

fn read(name: &str, file: &str) -> Vec<u8> {
    std::fs::read(format!("{}/{file}", folder(name))).unwrap()
}

fn model(name: &str) -> Model {
    Model::open(folder(name), &ModelOptions::default()).unwrap()
}

/// `llama2`, with one of its F32 tensors multiplied.
fn model_scaled(tensor: &str, factor: f32) -> Model {
    let mut files = ["config.json", "model.safetensors"].map(|name| (name.to_owned(), read("llama2", name)));
    let (length, header) = safetensors::SafeTensors::read_metadata(&files[1].1).unwrap();
    let (start, end) = header.info(tensor).unwrap().data_offsets;
    for bytes in files[1].1[8 + length..][start..end].as_chunks_mut().0 {
        *bytes = (f32::from_le_bytes(*bytes) * factor).to_le_bytes();
    }
    Model::from_files(files, &ModelOptions::default()).unwrap()
}

#[track_caller]
fn assert_found(diagnosis: crate::Result<Diagnosis>, words: &[&str]) {
    let diagnosis = diagnosis.unwrap();
    assert!(
        diagnosis.faults.len() == 1 && words.iter().all(|word| diagnosis.to_string().contains(word)),
        "{diagnosis}"
    );
}

#[test]
fn verify_names_a_wrong_kernel() {
    let Some(device) = faulty(WRONG_GATE) else { return };
    let found = block_on(verify_on(device, &model("llama3"), &EngineOptions::default(), 0));
    assert_found(found, &["layer 0, product", "gate_proj", "BF16", "mat_tiled", "17 x 32", "driver"]);
}

#[test]
fn verify_finds_a_fault_that_shows_only_past_the_window() {
    let mut model = serde_json::from_slice::<serde_json::Value>(&read("mistral", "config.json")).unwrap();
    model["sliding_window"] = 100.into();
    let files = [
        ("config.json".into(), model.to_string().into()),
        ("model.safetensors".into(), read("mistral", "model.safetensors")),
    ];
    let model = Model::from_files(files, &ModelOptions::default()).unwrap();
    let (Some(shallow), Some(deep)) = (faulty(NO_WINDOW), faulty(NO_WINDOW)) else { return };
    assert!(block_on(verify_on(shallow, &model, &EngineOptions::default(), 0)).unwrap().faults.is_empty());
    assert_found(
        block_on(verify_on(deep, &model, &EngineOptions::default(), 100)),
        &["layer 0, attention", "positions 100 to 116"],
    );
}

#[test]
fn verify_finds_a_kernel_that_overflows_f16() {
    let Some(device) = faulty(SUMS_IN_F16) else { return };
    let model = model_scaled("model.layers.1.mlp.down_proj.weight", 1e6);
    assert_found(
        block_on(verify_on(device, &model, &EngineOptions::default(), 0)),
        &["layer 1, product", "down_proj", "65504"],
    );
}

#[test]
fn verify_blames_a_model_whose_keys_overflow_f16() {
    let options = EngineOptions { device: DeviceChoice::Cpu, ..EngineOptions::default() };
    let model = model_scaled("model.layers.1.self_attn.k_proj.weight", 1e6);
    assert_found(
        block_on(verify(&model, &options, 0)),
        &["layer 1, attention", "model is at fault", "overflows f16"],
    );
}

#[test]
fn the_suite_finds_a_wrong_kernel() {
    let Some(device) = faulty(WRONG_GATE) else { return };
    let diagnosis = block_on(examine(&*device, &TABLES[2]()));
    assert!(
        diagnosis.passed > 0 && diagnosis.faults.iter().any(|fault| fault.contains("gates far from zero")),
        "{diagnosis}"
    );
}

fn after_self_test(device: Box<dyn Device>) -> String {
    let graph = model("llama3").network().graph.clone();
    let capacity =
        Capacity { tokens: 16, outputs: 1, sequences: 1, context: 64, pool: 64, ..Capacity::default() };
    block_on(self_test::proven(device, &graph, capacity, None)).details()
}

#[test]
fn a_sound_gpu_is_kept() {
    let Some(device) = faulty_with(Kernels::Matrix, ("no such text", "")) else { return };
    assert_eq!(device.details(), after_self_test(device));
}

#[test]
fn a_wrong_variant_is_replaced_alone() {
    let Some(device) = faulty_with(Kernels::Matrix, WRONG_MATRIX_ATTENTION) else { return };
    let before = device.details();
    assert!(before.contains("attention_cooperative"), "{before}");
    assert_eq!(after_self_test(device), before.replace("attention_cooperative", "attention"));
}

#[test]
fn wrong_matrices_leave_the_decoding_kernels() {
    let Some(device) = faulty_with(Kernels::Matrix, WRONG_MATRICES) else { return };
    let details = after_self_test(device);
    assert!(details.contains("mat_vec_staged") && details.contains("mat_tiled 64x32"), "{details}");
    assert!(!details.contains("baseline") && !details.contains("attention_cooperative"), "{details}");
}

#[test]
fn a_wrong_subgroup_sum_falls_back_to_the_baseline() {
    let Some(device) = faulty(WRONG_SUBGROUP_SUM) else { return };
    let details = after_self_test(device);
    assert!(details.starts_with("gpu") && details.contains("baseline"), "{details}");
}

#[test]
fn a_wrong_baseline_falls_back_to_the_cpu() {
    let Some(device) = faulty(WRONG_GATE) else { return };
    assert!(after_self_test(device).starts_with("cpu"));
}

#[test]
fn tune_passes_over_a_wrong_kernel() {
    let planted = Some(("dot_add(fours[row], inputs,", "dot_add(fours[row], inputs.wzyx,"));
    let Some(gpu) = adapter(block_on(Gpu::open(0, Restrictions { planted, ..Restrictions::default() })))
    else {
        return;
    };
    let (winner, trials) = block_on(contest(&gpu, Work::OneToken, Duration::ZERO));
    assert!(trials[0].time.as_ref().is_err_and(|fault| fault.contains("instead of")), "{trials:?}");
    assert!(
        winner.unwrap().to_string().ends_with("int8") && trials[1].chosen && trials[2].time.is_err(),
        "{trials:?}"
    );
}
