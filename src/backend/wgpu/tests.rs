//! What the op suite's comparisons cannot show: limits, counts and failures.

use pollster::block_on;

use super::dispatch::{WORK_BOUND, schedule};
use super::pipeline_cache::PipelineCache;
use super::stage::GpuStage;
use super::step::Sizes;
use super::*;
use crate::ErrorKind;
use crate::backend::record::Record;
use crate::backend::shuttle::{Shuttle, Stops};
use crate::backend::suite::data;
use crate::backend::suite::tests::{adapter, gpu_with_integers, gpu_with_matrices};
use crate::backend::suite::{Case, Workload};
use crate::graph::{Activation, Pairing, Place, Route, Scores, Store};
use crate::quant::Format;

pub(super) fn open(restrictions: Restrictions) -> Option<Gpu> {
    adapter(block_on(Gpu::open(0, restrictions)))
}

pub(super) fn load(gpu: &Gpu, case: &Case) -> Result<GpuStage> {
    block_on(GpuStage::load(gpu.context.clone(), gpu.tuning, case.plan(case.graph.clone().fused())))
}

/// A layer of attention of Llama 3 8B's shape, with one batch.
fn deep_attention(tokens: usize, depth: usize) -> Case {
    let mut case = Case::with_sequences("deep attention", 1, depth + tokens);
    let query = case.graph.input(32 * 128);
    let key = case.graph.input(128);
    let cache = case.graph.kv_write(key, key, 128, None);
    case.graph.outputs = vec![case.graph.attention(query, cache, Scores::scaled(1.0))];
    case.seek(0, depth).batch(&[tokens]);
    case
}

#[test]
fn more_rows_than_workgroups() {
    let Some(gpu) = open(Restrictions::to(Kernels::Float)) else { return };
    for (rows, columns) in [(70_000, 1024), (4_200_000, 32)] {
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
    let sizes = Sizes::new(&case.graph, &case.batches[0].0, program.splitting);
    let work: Vec<u64> = schedule(program.dispatches_of(&[0, 1]), &sizes, true)
        .iter()
        .map(|commands| commands.iter().map(|command| command.launch.work).sum())
        .collect();
    assert!(work.iter().all(|&work| work <= WORK_BOUND), "{work:?}");
    assert!(work.iter().sum::<u64>() >= 512 * 131_072 * 32 * 128 * 2);
}

/// The kernels of each submission, for a case's first batch.
fn submissions(gpu: &Gpu, case: &Case) -> Vec<Vec<String>> {
    let program = load(gpu, case).unwrap().program;
    let nodes = case.graph.clone().fused().nodes.len();
    let sizes = Sizes::new(&case.graph, &case.batches[0].0, program.splitting);
    let nodes = Vec::from_iter(0..nodes);
    let submissions = schedule(program.dispatches_of(&nodes), &sizes, true);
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
        let attended = graph.attention(query, cache, Scores::scaled(1.0));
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
fn a_dense_layer_decodes_in_at_most_seven_dispatches() {
    let Some(gpu) = open(Restrictions::to(Kernels::Matrix)) else { return };
    // A prompt's four products each prepare their inputs.
    for (tokens, depth, count, split) in [
        (1, 0, 6, false),
        (1, 200, 7, true),
        (8, 5000, 7, true),
        (1, 131_000, 7, true),
        (512, 1000, 10, false),
    ] {
        let kernels = submissions(&gpu, &dense_layers(1, tokens, depth)).concat();
        let merges = kernels.iter().any(|kernel| kernel.starts_with("attention_merge"));
        assert_eq!((kernels.len(), merges), (count, split), "{tokens} after {depth}: {kernels:#?}");
    }
}

#[test]
fn decoding_splits_attention_enough_to_fill_a_gpu_at_any_depth() {
    let Some(gpu) = open(Restrictions::to(Kernels::Matrix)) else { return };
    for (depth, splits) in [(100, 1), (512, 17), (8191, 256), (131_071, 256)] {
        let case = deep_attention(1, depth);
        let sizes = Sizes::new(&case.graph, &case.batches[0].0, load(&gpu, &case).unwrap().program.splitting);
        assert_eq!((sizes.divisions[0].splits, sizes.divisions[0].passes), (splits, 1), "at {depth}");
    }
}

#[test]
fn a_large_head_is_one_dispatch_unless_that_is_too_much_work() {
    let Some(gpu) = open(Restrictions::to(Kernels::Matrix)) else { return };
    for (tokens, expected) in [(1, 1), (512, 2)] {
        let mut case = Case::with_sequences("a head of 160 million weights", 1, tokens);
        let input = case.graph.input(4096);
        let weight = data::stored_matrix(Format::Q4_0, 4096, vec![0; Format::Q4_0.row_bytes(40_000 * 4096)]);
        let output = case.graph.mat_mul(input, weight, None);
        let products = submissions(&gpu, &case.run(&[output], &[tokens])).concat();
        assert_eq!(
            products.iter().filter(|kernel| kernel.starts_with("mat_")).count(),
            expected,
            "{products:?}"
        );
    }
}

#[test]
fn the_first_layers_are_submitted_before_the_rest() {
    let Some(gpu) = open(Restrictions::default()) else { return };
    let lengths: Vec<_> = submissions(&gpu, &dense_layers(32, 1, 200)).iter().map(Vec::len).collect();
    assert_eq!(lengths, [12, 48, 164]);
}

#[test]
fn only_prompts_sort_their_choices_and_only_once() {
    let Some(gpu) = open(Restrictions::to(Kernels::Matrix)) else { return };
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
    let input = case.graph.input(64);
    let weight = case.random.matrix(Format::Q8_0, 3, 64);
    let output = case.graph.mat_mul(input, weight, None);
    case = case.run(&[output], &[2, 9]);
    for (_, inputs) in &mut case.batches {
        inputs[0][37] = f32::NAN;
        inputs[0][64..96].fill(0.0);
    }
    for gpu in gpu_with_integers().into_iter().chain(gpu_with_matrices()) {
        block_on(case.check(&*gpu)).unwrap();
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
        let Some(cache) = PipelineCache::open(&gpu.context.device, record()) else { return };
        found.push(cache.saved.get());
        Rc::get_mut(&mut gpu.context).unwrap().pipeline_cache = Some(cache);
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
    assert!((1..=64 << 20).contains(&gpu.context.peak_staged.get()), "{}", gpu.context.peak_staged.get());
}

#[test]
fn a_cache_beyond_the_binding_limit_names_the_context() {
    let Some(gpu) = open(Restrictions { binding_limit: Some(1 << 20), ..Restrictions::default() }) else {
        return;
    };
    let error = load(&gpu, &deep_attention(1, 5000)).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(
        error.to_string().contains("4096 positions") && error.remedies() == [crate::Remedy::Context],
        "{error}"
    );
}

#[test]
fn a_lost_device_is_an_error() {
    let Some(gpu) = open(Restrictions::default()) else { return };
    let case = deep_attention(1, 0);
    let mut stage = load(&gpu, &case).unwrap();
    gpu.context.device.destroy();
    let (batch, inputs) = &case.batches[0];
    let error = block_on(stage.run(batch, inputs, &case.graph.clone().fused().whole())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Device, "{error}");
}

/// Runs a step of two submissions twice, and saves a page. The first step leaves results that look right.
fn steps_with_loss(lost: Option<u64>) -> Option<(Result<()>, u64)> {
    let gpu = open(Restrictions::to(Kernels::Float))?;
    gpu.context.lost_submission.set(lost);
    let case = dense_layers(3, 1, 0);
    let (batch, inputs) = &case.batches[0];
    let whole = case.graph.clone().fused().whole();
    let outcome = load(&gpu, &case).and_then(|mut stage| {
        for _ in 0..2 {
            block_on(stage.run(batch, inputs, &whole))?;
        }
        block_on(stage.save(Place { store: Store::Pages(0), index: 0 })).map(drop)
    });
    Some((outcome, gpu.context.counters().submissions))
}

#[test]
fn a_submission_that_is_reported_done_but_never_ran_is_an_error() {
    let Some((outcome, submissions)) = steps_with_loss(None) else { return };
    outcome.unwrap();
    assert!(submissions >= 6, "{submissions}");
    for lost in 1..=submissions {
        let error = steps_with_loss(Some(lost)).unwrap().0.expect_err(&format!("submission {lost}"));
        assert!(error.kind() == ErrorKind::Device && error.to_string().contains("did not run"), "{error}");
    }
}

#[test]
fn streamed_products_of_any_size_and_format_share_one_room() {
    let Some(gpu) = open(Restrictions { binding_limit: Some(16 << 10), ..Restrictions::default() }) else {
        return;
    };
    let mut case = Case::new("streamed experts");
    let Case { graph, random, .. } = &mut case;
    let mut value = graph.input(64);
    let logits = graph.input(5);
    // In two, four and one shards, the last of which fills only a part of its buffer.
    for (format, rows) in [(Format::Q8_0, 64), (Format::F16, 96), (Format::MXFP4, 7)] {
        let route = graph.route(Route::new(logits, 2, [1.0; 5].into()));
        let weight = random.matrix(format, 5 * rows, graph.width(value));
        let products = graph.expert_mat_mul(value, route, 5, weight, None);
        value = graph.expert_combine(products, route);
    }
    let case = case.run(&[value], &[9, 3]);
    let mut plan = case.plan(case.graph.clone());
    let mut resident = block_on(gpu.load(plan.clone())).unwrap();
    plan.hosted.blocks = plan.graph.expert_blocks(usize::MAX);
    plan.hosted.streams_from = Some(1);
    assert_eq!(plan.memory().weights, 0);
    let cpu = block_on(crate::backend::cpu::open(Some(1)).load(plan.for_host())).unwrap();
    let mut streamed = Shuttle::new(block_on(gpu.load(plan.clone())).unwrap(), cpu, Stops::of(&plan));
    for (batch, inputs) in &case.batches {
        let whole = case.graph.whole();
        let expected = block_on(resident.run(batch, inputs, &whole)).unwrap();
        assert_eq!(block_on(streamed.run(batch, inputs, &whole)).unwrap(), expected);
    }
}
