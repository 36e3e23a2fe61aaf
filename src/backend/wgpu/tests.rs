//! What the op suite's comparisons cannot show: limits, counts and the validity of every shader.

use pollster::block_on;

use super::dispatch::{WORK_BOUND, schedule};
use super::pipeline_cache::PipelineCache;
use super::record::Record;
use super::stage::GpuStage;
use super::step::Sizes;
use super::tuning::Tuning;
use super::*;
use crate::ErrorKind;
use crate::backend::suite::data;
use crate::backend::suite::tests::{adapter, gpu_with};
use crate::backend::suite::{Case, TABLES, Workload};
use crate::graph::{Activation, Pairing};
use crate::quant::Format;

fn open(restrictions: Restrictions) -> Option<Gpu> {
    adapter(block_on(Gpu::open(0, restrictions)))
}

fn load(gpu: &Gpu, case: &Case) -> Result<GpuStage> {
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

/// The op suite's shaders, with the default tiles, for every width of subgroups.
fn lower_suite(gpu: &mut Gpu) {
    let cases: Vec<Case> = TABLES.iter().flat_map(|table| table()).collect();
    for widths in
        [None, Some((4, 4)), Some((4, 64)), Some((8, 32)), Some((32, 32)), Some((64, 64)), Some((64, 128))]
    {
        Rc::get_mut(&mut gpu.0).unwrap().tuning = Tuning::with(false, widths);
        cases.iter().for_each(|case| drop(load(gpu, case).unwrap()));
    }
}

#[test]
#[ignore = "tests/browser runs it"]
fn write_shaders_for_a_browser() {
    let mut gpu = open(Restrictions::default()).unwrap();
    // These are a software adapter's. A browser cannot tune, so it has no others.
    TABLES.iter().flat_map(|table| table()).for_each(|case| drop(load(&gpu, &case).unwrap()));
    lower_suite(&mut gpu);
    let sources =
        gpu.0.pipelines.shaders().into_iter().map(|shader| (shader.to_string(), shader.source_for(true)));
    let sources = serde_json::to_vec(&sources.collect::<std::collections::BTreeSet<_>>()).unwrap();
    std::fs::write(std::env::var_os("SCONCE_SHADERS").unwrap(), sources).unwrap();
}

#[test]
fn shaders_are_valid_within_default_limits_for_every_subgroup_width() {
    let Some(mut gpu) = open(Restrictions::default()) else { return };
    lower_suite(&mut gpu);
    // The most workgroup memory is needed without subgroups.
    for (work, widths) in
        Work::ALL.into_iter().flat_map(|work| [(work, None), (work, Some((4, 64))), (work, Some((4, 128)))])
    {
        let experts = (work == Work::Experts).then_some(4);
        let case = Workload { rows: 2, columns: 1024, tokens: 33, experts }.case();
        let fits = |tile: &Tile| !tile.to_string().contains("cooperative") || widths == Some((4, 64));
        for tile in work.candidates().into_iter().filter(fits) {
            let tuning = Tuning::with(false, widths);
            Rc::get_mut(&mut gpu.0).unwrap().tuning =
                Tuning { tiles: tuning.tiles.with(work, tile), ..tuning };
            load(&gpu, &case).unwrap();
        }
    }
    let limits = wgpu::Limits::default();
    for shader in gpu.0.pipelines.shaders() {
        let source = shader.source();
        let module = naga::front::wgsl::parse_str(&source)
            .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));
        let mut capabilities = naga::valid::Capabilities::default();
        let cooperative = shader.cooperative_side().is_some();
        capabilities
            .set(naga::valid::Capabilities::SUBGROUP, shader.parts.contains(&"subgroups") || cooperative);
        capabilities.set(naga::valid::Capabilities::SHADER_FLOAT16, shader.uses_halves());
        capabilities.set(naga::valid::Capabilities::COOPERATIVE_MATRIX, cooperative);
        let mut validator = naga::valid::Validator::new(naga::valid::ValidationFlags::all(), capabilities);
        validator.validate(&module).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));

        let shared = module
            .global_variables
            .iter()
            .filter(|(_, variable)| variable.space == naga::AddressSpace::WorkGroup);
        let bytes: u32 = shared
            .map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16))
            .sum();
        assert!(bytes <= limits.max_compute_workgroup_storage_size, "{bytes} bytes in {shader:?}");
        assert!(
            module.entry_points[0].workgroup_size.iter().product::<u32>()
                <= limits.max_compute_invocations_per_workgroup
        );
        assert!(shader.bindings.len() as u32 <= limits.max_storage_buffers_per_shader_stage);
    }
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
