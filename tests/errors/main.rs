//! Bad requests and damaged models give an error that names the cause, and never a token.

#[path = "../common/mod.rs"]
mod common;
mod files;
mod settings;

use std::collections::BTreeMap;
use std::fs;

use common::{Fixture, GPU, check_cases, engine, gpu_or_skip, on_every_device, options, run, run_all};
use pollster::block_on;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use sconce::{DeviceChoice, Engine, EngineOptions, ErrorKind, FinishReason, Model, ModelOptions, Request};
use serde_json::{Value, json};

const MATRIX: &str = "model.layers.1.mlp.up_proj.weight";

/// The files of an F32 fixture, taken apart to be damaged.
struct Parts {
    config: Value,
    tensors: BTreeMap<String, (Vec<usize>, Vec<u8>)>,
}

impl Parts {
    fn of_llama2() -> Self {
        let read = |name| fs::read(Fixture::named("llama2").path.join("folder").join(name)).unwrap();
        let weights = read("model.safetensors");
        let tensors = SafeTensors::deserialize(&weights).unwrap().tensors().into_iter();
        Self {
            config: serde_json::from_slice(&read("config.json")).unwrap(),
            tensors: tensors
                .map(|(name, view)| (name, (view.shape().to_vec(), view.data().to_vec())))
                .collect(),
        }
    }

    fn set(&mut self, tensor: &str, row: usize, value: f32) {
        let (shape, bytes) = self.tensors.get_mut(tensor).unwrap();
        bytes[4 * row * shape[1]..][..4].copy_from_slice(&value.to_le_bytes());
    }

    fn open(&self) -> sconce::Result<Model> {
        let views = self.tensors.iter().map(|(name, (shape, bytes))| {
            (name.as_str(), TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
        });
        let files = [
            ("config.json".into(), self.config.to_string().into_bytes()),
            ("model.safetensors".into(), safetensors::serialize(views, None).unwrap()),
        ];
        Model::from_files(files, &ModelOptions::default())
    }
}

fn open_after(damage: impl FnOnce(&mut Parts)) -> sconce::Result<Model> {
    let mut parts = Parts::of_llama2();
    damage(&mut parts);
    parts.open()
}

#[track_caller]
fn assert_error<T>(result: sconce::Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = result else { panic!("no error about {words:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} are not all in: {error}");
}

#[test]
fn bad_requests_are_refused_and_leave_the_engine_sound() {
    let fixture = Fixture::named("llama2");
    let mut engine = engine(&fixture.gguf(), DeviceChoice::Cpu, |options| options.context = Some(100));
    assert_error(engine.submit(Request::new(vec![])), ErrorKind::InvalidRequest, &["empty"]);
    assert_error(engine.submit(Request::new(vec![1, 61])), ErrorKind::InvalidRequest, &["61", "vocabulary"]);
    assert_error(engine.submit(Request::new(vec![1; 130])), ErrorKind::ContextOverflow, &["130", "100"]);
    assert_error(engine.submit(Request::new(vec![1; 100])), ErrorKind::ContextOverflow, &["100"]);

    let mut refuses = |word, change: fn(&mut sconce::Sampling)| {
        let mut request = Request::new(vec![1]);
        change(&mut request.sampling);
        assert_error(engine.submit(request), ErrorKind::InvalidRequest, &[word]);
    };
    refuses("temperature", |sampling| sampling.temperature = f32::NAN);
    refuses("temperature", |sampling| sampling.temperature = -1.0);
    refuses("top-p", |sampling| sampling.top_p = 1.5);
    refuses("min-p", |sampling| sampling.min_p = -0.1);
    refuses("penalty", |sampling| sampling.repeat_penalty = 0.0);

    assert!(engine.is_idle());
    check_cases(&fixture, &mut engine, "after refusals");
}

#[test]
fn absurd_engine_options_are_refused() {
    let model = Fixture::named("llama2").gguf();
    let refuses = |kind, word, change: fn(&mut EngineOptions)| {
        let mut options = options(DeviceChoice::Cpu);
        change(&mut options);
        assert_error(block_on(Engine::new(&model, &options)), kind, &[word]);
    };
    refuses(ErrorKind::InvalidRequest, "context", |options| options.context = Some(0));
    refuses(ErrorKind::InvalidRequest, "context", |options| options.context = Some(usize::MAX));
    refuses(ErrorKind::InvalidRequest, "batch", |options| options.batch_tokens = 0);
    refuses(ErrorKind::InvalidRequest, "sequences", |options| options.sequences = 0);
    refuses(ErrorKind::InvalidRequest, "sequences", |options| options.sequences = usize::MAX);
    refuses(ErrorKind::InvalidRequest, "threads", |options| options.threads = Some(0));
    refuses(ErrorKind::InvalidRequest, "threads", |options| options.threads = Some(1 << 20));
    refuses(ErrorKind::Device, "adapter", |options| options.device = DeviceChoice::Gpu(99));
}

fn refuses_a_cache_beyond_any_memory(device: DeviceChoice) {
    let mut options = options(device);
    options.context = Some(1 << 24);
    options.sequences = 1024;
    let engine = block_on(Engine::new(&Fixture::named("llama2").gguf(), &options));
    assert_error(engine, ErrorKind::OutOfMemory, &["smaller context"]);
}

#[test]
fn the_cpu_refuses_a_cache_beyond_any_memory() {
    refuses_a_cache_beyond_any_memory(DeviceChoice::Cpu);
}

#[test]
fn the_gpu_refuses_a_cache_beyond_any_memory() {
    if gpu_or_skip() {
        refuses_a_cache_beyond_any_memory(GPU);
    }
}

on_every_device!(
    a_reply_ends_when_the_context_is_full,
    a_weight_that_is_not_finite_gives_no_token,
    a_failed_request_harms_no_other,
);

fn a_reply_ends_when_the_context_is_full(device: DeviceChoice) {
    let fixture = Fixture::named("llama2");
    let case = &fixture.cases[1];
    // Room for one token; up to the end of a page; and into the next.
    for context in [case.prompt.len() + 1, 32, 34] {
        let mut request = case.request();
        request.max_tokens = None;
        let reply =
            run(&mut engine(&fixture.gguf(), device, |options| options.context = Some(context)), request);
        assert_eq!(reply.tokens, case.tokens[..context - case.prompt.len()]);
        assert_eq!(reply.finish_reason(), FinishReason::ContextFull);
    }
}

fn a_weight_that_is_not_finite_gives_no_token(device: DeviceChoice) {
    let fixture = Fixture::named("llama2");
    let projections =
        ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
    let matrices = projections.map(|name| format!("model.layers.0.{name}_proj.weight"));
    let damages = matrices.iter().map(|name| (name.as_str(), f32::NAN));
    for (matrix, value) in damages.chain([("lm_head.weight", f32::NAN), (MATRIX, f32::INFINITY)]) {
        let model = open_after(|parts| parts.set(matrix, 5, value)).unwrap();
        // One token and many take different kernels.
        let requests = [0, 2].map(|case| fixture.cases[case].request());
        for reply in run_all(&mut engine(&model, device, |_| {}), requests) {
            assert!(reply.tokens.is_empty(), "{value} in {matrix} gave {:?}", reply.tokens);
            assert_error(reply.end.unwrap(), ErrorKind::NotFinite, &["NaN"]);
        }
    }
}

/// Neither in the same batch, nor afterwards through the pages that it leaves full of NaN.
fn a_failed_request_harms_no_other(device: DeviceChoice) {
    let fixture = Fixture::named("llama2");
    let case = &fixture.cases[1];
    let unused = (0..).find(|token| !case.prompt.contains(token) && !case.tokens.contains(token)).unwrap();
    let model =
        open_after(|parts| parts.set("model.embed_tokens.weight", unused as usize, f32::NAN)).unwrap();
    let mut engine = engine(&model, device, |options| (options.sequences, options.context) = (2, Some(64)));
    let poisoned = || Request::new(vec![unused; 63]);
    let replies = run_all(&mut engine, [poisoned(), case.request(), poisoned(), case.request()]);
    for pair in replies.chunks(2) {
        assert_error(pair[0].end.clone().unwrap(), ErrorKind::NotFinite, &["NaN"]);
        fixture.check(case, &pair[1], "beside NaN");
    }
}

#[test]
fn a_missing_misshapen_or_unused_tensor_is_named() {
    assert_error(
        open_after(|parts| drop(parts.tensors.remove(MATRIX))),
        ErrorKind::InvalidModel,
        &[MATRIX, "missing"],
    );

    let headless = open_after(|parts| drop(parts.tensors.remove("lm_head.weight")));
    assert_error(headless, ErrorKind::InvalidModel, &["lm_head.weight", "missing"]);

    let transposed = open_after(|parts| parts.tensors.get_mut(MATRIX).unwrap().0.reverse());
    assert_error(transposed, ErrorKind::InvalidModel, &[MATRIX, "[42, 37]", "[37, 42]"]);

    let extra = "model.layers.0.self_attn.q_norm.weight";
    let with_extra = open_after(|parts| drop(parts.tensors.insert(extra.into(), (vec![14], vec![1; 56]))));
    assert_error(with_extra, ErrorKind::Unsupported, &[extra]);
}

#[test]
fn unknown_and_absurd_settings_are_named() {
    let unsupported = ErrorKind::Unsupported;
    let invalid = ErrorKind::InvalidModel;
    let settings = [
        ("model_type", json!("lantern"), unsupported, "lantern"),
        ("hidden_act", json!("gelu"), unsupported, "`hidden_act` is `gelu`"),
        ("rope_scaling", json!({"rope_type": "longrope"}), unsupported, "longrope"),
        ("rope_scaling", json!({"rope_type": "llama3", "factor": 8}), invalid, "low_freq_factor"),
        ("rope_scaling", json!({"rope_type": "linear"}), invalid, "`factor`"),
        ("rope_scaling", json!({"type": "yarn"}), invalid, "`factor`"),
        ("rope_scaling", json!({"rope_type": "yarn", "factor": 0}), invalid, "`factor`"),
        ("rope_theta", json!(0), invalid, "rope_theta"),
        ("rope_parameters", json!({"rope_theta": -1e4}), invalid, "rope_theta"),
        ("rms_norm_eps", json!(-1e-5), invalid, "rms_norm_eps"),
        ("attention_bias", json!(true), invalid, "q_proj.bias is missing"),
        ("mlp_bias", json!(true), invalid, "gate_proj.bias is missing"),
        ("model_type", json!("gpt_oss"), invalid, "rope_parameters"),
        ("model_type", json!("ministral3"), invalid, "rope_parameters"),
        ("num_hidden_layers", json!(1), unsupported, "model.layers.1."),
        ("num_hidden_layers", json!(1_000_000), invalid, "model.layers.2."),
        ("num_hidden_layers", json!(0), invalid, "num_hidden_layers"),
        ("hidden_size", json!(1u64 << 40), invalid, "hidden_size"),
        ("hidden_size", json!("wide"), invalid, "hidden_size"),
        ("intermediate_size", json!(-37), invalid, "intermediate_size"),
        ("num_attention_heads", json!(0), invalid, "num_attention_heads"),
        ("num_key_value_heads", json!(2), invalid, "KV heads"),
        ("head_dim", json!(7), invalid, "rotate"),
        ("vocab_size", json!(62), invalid, "embed_tokens"),
        ("max_position_embeddings", json!(0), invalid, "max_position_embeddings"),
    ];
    for (key, value, kind, word) in settings {
        println!("{key} = {value}");
        assert_error(open_after(|parts| parts.config[key] = value), kind, &[word]);
    }
}
