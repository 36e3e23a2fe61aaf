//! What the op suite's comparisons cannot show: limits, counts and failures.

use pollster::block_on;

use super::dispatch::{WORK_BOUND, schedule};
use super::pipeline_cache::PipelineCache;
use super::stage::GpuStage;
use super::step::Sizes;
use super::*;
use crate::ErrorKind;
use crate::backend::record::Record;
use crate::backend::suite::data;
use crate::backend::suite::tests::{adapter, gpu_with};
use crate::backend::suite::{Case, Workload};
use crate::graph::{Activation, Pairing};
use crate::quant::Format;

pub(super) fn open(restrictions: Restrictions) -> Option<Gpu> {
    adapter(block_on(Gpu::open(0, restrictions)))
}

pub(super) fn load(gpu: &Gpu, case: &Case) -> Result<GpuStage> {
    block_on(GpuStage::load(gpu.0.clone(), case.plan(case.graph.clone().fused())))
}

/// A layer of attention of Llama 3 8B's shape, with one batch.
fn deep_attention(tokens: usize, depth: usize) -> Case {
    let mut case = Case::with_sequences("deep attention", 1, depth + tokens);
    let (query, key) = (case.graph.input(32 * 128), case.graph.input(128));
    let cache = case.graph.kv_write(key, key, 128, None);
    case.graph.outputs = vec![case.graph.attention(query, cache, 1.0, None)];
    case.seek(0, depth).batch(&[tokens]);
    case
}

#[test]
fn more_rows_than_workgroups() {
    let Some(gpu) = open(Restrictions { hardware_tiles: true, ..Restrictions::default() }) else { return };
    for (rows, columns) in [(70_000, 1024), (600_000, 32)] {
        let mut case = Case::new(format!("{rows} rows"));
        let input = case.graph.input(columns);
        // A run of rows that repeats, as encoding so many would be slow.
        let run = case.random.matrix(Format::Q4_0, 125, columns);
        let weight = data::stored_matrix(Format::Q4_0, columns, run.read(0..125).unwrap().repeat(rows / 125));
        let output = case.graph.mat_mul(input, weight, None);
        block_on(case.run(&[output], &[1]).check(&gpu)).unwrap();
    }
}

#[test]
fn no_submission_exceeds_the_work_bound_deep_in_a_context() {
    let Some(gpu) = open(Restrictions::default()) else { return };
    let case = deep_attention(512, 131_072);
    let program = load(&gpu, &case).unwrap().program;
    let sizes = Sizes::new(&case.graph, &case.batches[0].0, program.partial_rows);
    let work: Vec<u64> = schedule(program.dispatches_of(0..2), &sizes, true)
        .iter()
        .map(|commands| commands.iter().map(|command| command.launch.work).sum())
        .collect();
    assert!(work.iter().all(|&work| work <= WORK_BOUND), "{work:?}");
    assert!(work.iter().sum::<u64>() >= 512 * 131_072 * 32 * 128 * 2);
}

/// The kernels of each submission, for a case's first batch.
fn submissions(gpu: &Gpu, case: &Case) -> Vec<Vec<String>> {
    let (program, nodes) = (load(gpu, case).unwrap().program, case.graph.clone().fused().nodes.len());
    let sizes = Sizes::new(&case.graph, &case.batches[0].0, program.partial_rows);
    let submissions = schedule(program.dispatches_of(0..nodes), &sizes, true);
    submissions
        .iter()
        .map(|commands| commands.iter().map(|command| command.shader().to_string()).collect())
        .collect()
}

/// Dense layers whose Q, K and V each have a format of their own.
fn dense_layers(layers: usize, tokens: usize, depth: usize) -> Case {
    let mut case = Case::with_sequences("dense layers", 1, depth + tokens);
    let Case { graph, random, .. } = &mut case;
    let mut residual = graph.input(256);
    let weights = [Format::Q4_K, Format::Q8_0, Format::Q6_K].map(|format| random.matrix(format, 256, 256));
    for _ in 0..layers {
        let normed = graph.rms_norm(residual, random.norm(256));
        let [query, key, value] = weights.clone().map(|weight| graph.mat_mul(normed, weight, None));
        let [query, key] =
            [query, key].map(|heads| graph.rope(heads, 64, &data::rotation(32, Pairing::Halves)));
        let cache = graph.kv_write(key, value, 64, None);
        let attended = graph.attention(query, cache, 1.0, None);
        let projected = graph.mat_mul(attended, weights[0].clone(), None);
        residual = graph.add(residual, projected);
        let normed = graph.rms_norm(residual, random.norm(256));
        let [gate, up] = [(); 2].map(|()| graph.mat_mul(normed, weights[0].clone(), None));
        let gated = graph.glu(gate, up, Activation::Silu);
        let down = graph.mat_mul(gated, weights[2].clone(), None);
        residual = graph.add(residual, down);
    }
    graph.outputs = vec![residual];
    case.seek(0, depth).batch(&[tokens]);
    case
}

#[test]
fn a_dense_layer_takes_at_most_six_dispatches() {
    let Some(gpu) = open(Restrictions { hardware_tiles: true, ..Restrictions::default() }) else { return };
    for (tokens, depth, count, split) in
        [(1, 0, 5, false), (1, 200, 6, true), (8, 5000, 6, true), (1, 65_000, 6, true), (64, 1000, 6, false)]
    {
        let kernels = submissions(&gpu, &dense_layers(1, tokens, depth)).concat();
        let merges = kernels.iter().any(|kernel| kernel.starts_with("attention_merge"));
        assert_eq!((kernels.len(), merges), (count, split), "{tokens} after {depth}: {kernels:#?}");
    }
}

#[test]
fn the_first_layers_are_submitted_before_the_rest() {
    let Some(gpu) = open(Restrictions::default()) else { return };
    let lengths: Vec<_> = submissions(&gpu, &dense_layers(32, 1, 200)).iter().map(Vec::len).collect();
    assert_eq!(lengths, [12, 48, 132]);
}

#[test]
fn only_prompts_sort_their_choices_and_only_once() {
    let Some(gpu) = open(Restrictions { hardware_tiles: true, ..Restrictions::default() }) else { return };
    for (tokens, expected) in [(8, [0, 0]), (64, [1, 2])] {
        let kernels =
            submissions(&gpu, &Workload { rows: 2, columns: 256, tokens, experts: Some(8) }.case()).concat();
        let count = |word| kernels.iter().filter(|kernel| kernel.contains(word)).count();
        assert_eq!(["expert_sort", "GROUPED"].map(count), expected, "{kernels:#?}");
    }
}

#[test]
fn rounding_does_not_hide_nan() {
    let mut case = Case::new("NaN, and a group of zeros");
    let (input, weight) = (case.graph.input(64), case.random.matrix(Format::Q8_0, 3, 64));
    let output = case.graph.mat_mul(input, weight, None);
    case = case.run(&[output], &[2, 9]);
    for (_, inputs) in &mut case.batches {
        inputs[0][37] = f32::NAN;
        inputs[0][64..96].fill(0.0);
    }
    for words in [&["int8"][..], &["mat_tiled", "f16"], &["cooperative 8x8"]] {
        gpu_with(words).iter().for_each(|gpu| block_on(case.check(&**gpu)).unwrap());
    }
}

#[test]
fn a_pipeline_cache_outlives_its_device() {
    let folder = tempfile::tempdir().unwrap();
    let record = || Record::within(folder.path(), "an adapter");
    let mut found = vec![];
    for _ in 0..2 {
        let Some(mut gpu) = open(Restrictions::default()) else { return };
        // Only Vulkan has them.
        let Some(cache) = PipelineCache::open(&gpu.0.device, record()) else { return };
        found.push(cache.saved.get());
        Rc::get_mut(&mut gpu.0).unwrap().pipeline_cache = Some(cache);
        block_on(Workload { rows: 2, columns: 256, tokens: 1, experts: None }.case().check(&gpu)).unwrap();
    }
    assert!(found[0] == 0 && found[1] > 0, "{found:?}");
}

#[test]
fn staging_does_not_pile_up() {
    let Some(gpu) = open(Restrictions::default()) else { return };
    let mut case = Case::new("512 MiB of weights");
    let input = case.graph.input(4096);
    let output = case.graph.mat_mul(input, data::stored_matrix(Format::F32, 4096, vec![0; 512 << 20]), None);
    load(&gpu, &case.run(&[output], &[1])).unwrap();
    assert!((1..=64 << 20).contains(&gpu.0.peak_staged.get()), "{}", gpu.0.peak_staged.get());
}

#[test]
fn a_cache_beyond_the_binding_limit_names_the_context() {
    let Some(gpu) = open(Restrictions { binding_limit: Some(1 << 20), ..Restrictions::default() }) else {
        return;
    };
    let error = load(&gpu, &deep_attention(1, 5000)).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("4096 positions") && error.to_string().contains("(-c)"), "{error}");
}

#[test]
fn a_lost_device_is_an_error() {
    let Some(gpu) = open(Restrictions::default()) else { return };
    let case = deep_attention(1, 0);
    let mut stage = load(&gpu, &case).unwrap();
    gpu.0.device.destroy();
    let (batch, inputs) = &case.batches[0];
    let error = stage
        .submit(batch, inputs, 0..2, &case.graph.outputs)
        .and_then(|()| block_on(stage.finish()))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Device, "{error}");
}
