//! Every setting that a model states is followed, known to be harmless, or refused by name.

use std::fs;

use sconce::{Conversion, DeviceChoice, ErrorKind, Model, ModelOptions, QuantizeOptions, Target};
use serde_json::{Value, json};

use crate::assert_error;
use crate::common::{Fixture, check_cases, engine, run};

type Files = Vec<(String, Vec<u8>)>;

/// The fixture's GGUF file, with more keys.
fn gguf_with(fixture: &str, keys: Value) -> Files {
    fn text(text: &str) -> Vec<u8> {
        [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
    }
    fn typed(value: &Value) -> (u32, Vec<u8>) {
        match value {
            Value::Bool(flag) => (7, vec![u8::from(*flag)]),
            Value::String(string) => (8, text(string)),
            Value::Array(items) => {
                let head =
                    [&typed(&items[0]).0.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
                (9, head.into_iter().chain(items.iter().flat_map(|item| typed(item).1)).collect())
            }
            _ if value.is_f64() => (6, (value.as_f64().unwrap() as f32).to_le_bytes().into()),
            _ => (5, (value.as_i64().unwrap() as i32).to_le_bytes().into()),
        }
    }
    let entry = |key: &str, value: &Value| {
        let (kind, bytes) = typed(value);
        [text(key), kind.to_le_bytes().into(), bytes].concat()
    };
    let keys = keys.as_object().unwrap();
    let mut added: Vec<u8> = keys.iter().flat_map(|(key, value)| entry(key, value)).collect();
    // The tensors stay aligned.
    let fillers = (0..).map(|length| entry("general.filler", &" ".repeat(length).into()));
    added.extend(fillers.into_iter().find(|filler| (added.len() + filler.len()).is_multiple_of(32)).unwrap());

    let file = fs::read(Fixture::named(fixture).path.join("model.gguf")).unwrap();
    let count = u64::from_le_bytes(file[16..24].try_into().unwrap()) + keys.len() as u64 + 1;
    vec![("model.gguf".into(), [&file[..16], &count.to_le_bytes(), &added, &file[24..]].concat())]
}

/// The fixture's folder, with `change` made to one JSON file, which may be new.
fn folder_with(fixture: &str, name: &str, change: impl FnOnce(&mut Value)) -> Files {
    let entries = fs::read_dir(Fixture::named(fixture).path.join("folder")).unwrap().flatten();
    let mut files: Files = entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
        .collect();
    let old = files.iter().position(|(own, _)| own == name).map(|index| files.remove(index).1);
    let mut json = old.map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    change(&mut json);
    files.push((name.into(), json.to_string().into()));
    files
}

fn config_with(fixture: &str, key: &str, value: Value) -> Files {
    folder_with(fixture, "config.json", |config| match config.get_mut("text_config") {
        Some(text) => text[key] = value,
        None => config[key] = value,
    })
}

fn open(files: Files) -> sconce::Result<Model> {
    Model::from_files(files, &ModelOptions::default())
}

fn open_anyway(files: Files) -> Model {
    let mut options = ModelOptions::default();
    options.ignore_unknown_settings = true;
    Model::from_files(files, &options).unwrap()
}

fn answers_as(fixture: &str, model: &Model) {
    check_cases(
        &Fixture::named(fixture),
        &mut engine(model, DeviceChoice::Cpu, |_| ()),
        "with more settings",
    );
}

/// Of the first token of the fixture's longest prompt.
fn logprobs(fixture: &str, model: &Model) -> Vec<f32> {
    let fixture = Fixture::named(fixture);
    let case = fixture.cases.iter().max_by_key(|case| case.prompt.len()).unwrap();
    let reply = run(&mut engine(model, DeviceChoice::Cpu, |_| ()), case.request());
    reply.logprobs[0].iter().map(|entry| entry.logprob).collect()
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

/// The folder as an F32 GGUF model.
fn converted(files: Files) -> sconce::Result<Model> {
    let folder = tempfile::tempdir().unwrap();
    files.into_iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let options = QuantizeOptions::new(Target::Mix("F32".parse()?));
    let go_on = |_, _| std::ops::ControlFlow::Continue(());
    let output = folder.path().join("out.gguf");
    Conversion::plan(folder.path(), &options, &go_on)?.write(&output, &go_on)?;
    open(vec![("out.gguf".into(), fs::read(output).unwrap())])
}

#[test]
fn a_gguf_key_that_nothing_reads_is_named() {
    let keys = [
        ("qwen3", "qwen3.attention.sliding_window", json!(4)),
        ("qwen3", "qwen3.attention.rope_pattern", json!([true, false])),
        ("qwen3", "qwen3.expert_count", json!(8)),
        ("qwen3", "qwen3.pooling_type", json!(4)),
        ("qwen3", "qwen3.tomorrows_setting", json!(0)),
        ("qwen3", "prism.hadamard.block_size", json!(128)),
        ("qwen3_moe", "qwen3moe.expert_gating_func", json!(2)),
        ("qwen3_moe", "qwen3moe.expert_weights_scale", json!(2.5)),
        ("gemma3", "gemma3.rope.scaling.extrapolation_factor", json!(0.5)),
        ("gemma3", "gemma3.attn_logit_softcapping", json!(50.0)),
        ("gpt_oss", "gpt-oss.rope.freq_base_swa", json!(7.0)),
    ];
    for (fixture, key, value) in keys {
        let files = gguf_with(fixture, json!({ key: value }));
        assert_error(open(files), ErrorKind::Unsupported, &[key, "ignore unknown settings"]);
    }
    answers_as("qwen3", &open_anyway(gguf_with("qwen3", json!({ "qwen3.tomorrows_setting": 1 }))));
}

#[test]
fn the_harmless_keys_of_published_files_load() {
    let keys = json!({
        "qwen2.attention.causal": true,
        "qwen2.use_parallel_residual": true,
        "qwen2.expert_count": 0,
        "qwen2.expert_used_count": 0,
        "qwen2.pooling_type": 3,
        "qwen2.rope.scaling.finetuned": true,
        "qwen2.attention.layer_norm_epsilon": 1e-5,
        "quantize.imatrix.entries_count": 7,
        "uploader.quantized_on": "today",
    });
    answers_as("qwen2", &open(gguf_with("qwen2", keys)).unwrap());
}

#[test]
fn a_config_key_that_transformers_would_follow_is_named() {
    let kinds = |kinds: [&str; 2]| json!(kinds.iter().cycle().take(8).collect::<Vec<_>>());
    let unsupported = ErrorKind::Unsupported;
    let invalid = ErrorKind::InvalidModel;
    let keys = [
        ("gemma3", "attn_logit_softcapping", json!(50.0), unsupported),
        ("llama2", "layer_types", kinds(["sliding_attention", "full_attention"]), unsupported),
        ("gpt_oss", "layer_types", kinds(["chunked_attention", "full_attention"]), unsupported),
        ("llama2", "per_layer_config", json!({ "1": { "rms_norm_eps": 0.5 } }), unsupported),
        ("qwen3_5", "output_gate_type", json!("sigmoid"), unsupported),
        ("llama2", "rope_theta", Value::Null, invalid),
        ("llama2", "rms_norm_eps", Value::Null, invalid),
        ("ministral3", "rope_scaling", json!({ "rope_type": "linear", "factor": 2.0 }), invalid),
    ];
    for (fixture, key, value, kind) in keys {
        assert_error(open(config_with(fixture, key, value.clone())), kind, &[key]);
        assert_error(converted(config_with(fixture, key, value)), kind, &[key]);
    }
    let banning =
        folder_with("qwen3", "generation_config.json", |json| json["bad_words_ids"] = json!([[3, 4]]));
    assert_error(open(banning), unsupported, &["bad_words_ids"]);

    for (key, value) in
        [("is_causal", json!(true)), ("unsloth_version", json!("1")), ("pad_token_id", Value::Null)]
    {
        answers_as("qwen3", &open(config_with("qwen3", key, value)).unwrap());
    }
}

#[test]
fn a_mistral_that_lists_its_layers_has_windows_only_there() {
    let listing = |kind: &str| {
        logprobs("mistral", &open(config_with("mistral", "layer_types", json!(vec![kind; 8]))).unwrap())
    };
    let windowed = logprobs("mistral", &Fixture::named("mistral").folder());
    let full = logprobs("mistral", &open(config_with("mistral", "sliding_window", Value::Null)).unwrap());
    assert!(distance(&windowed, &full) > 0.01);
    assert_eq!((listing("sliding_attention"), listing("full_attention")), (windowed, full));
}

#[test]
fn an_adapter_is_not_passed_over() {
    let files = || folder_with("llama2", "adapter_config.json", |json| json["peft_type"] = "LORA".into());
    assert_error(open(files()), ErrorKind::Unsupported, &["adapter_config.json"]);
    assert_error(converted(files()), ErrorKind::Unsupported, &["adapter_config.json"]);
    let alone = files().into_iter().filter(|(name, _)| name.starts_with("adapter")).collect();
    assert_error(open(alone), ErrorKind::Unsupported, &["adapter_config.json"]);
}

#[test]
fn yarns_magnitude_is_that_of_the_folder() {
    let scaling = |key: &str| {
        folder_with("yarn", "config.json", |config| {
            let place = if config["rope_scaling"].is_object() { "rope_scaling" } else { "rope_parameters" };
            config[place][key] = 0.878.into();
        })
    };
    // transformers ignores `attn_factor`, and llama.cpp the key that its converter makes of it.
    answers_as("yarn", &open(scaling("attn_factor")).unwrap());
    answers_as(
        "yarn",
        &open(gguf_with("yarn", json!({ "llama.rope.scaling.yarn_attn_factor": 0.878 }))).unwrap(),
    );

    let stated = logprobs("yarn", &open(scaling("attention_factor")).unwrap());
    assert!(distance(&stated, &logprobs("yarn", &Fixture::named("yarn").folder())) > 0.01);
    assert!(distance(&stated, &logprobs("yarn", &converted(scaling("attention_factor")).unwrap())) < 1e-4);
    let weaker = || {
        folder_with("ministral3", "config.json", |config| config["rope_parameters"]["mscale"] = 0.5.into())
    };
    let [folder, file] =
        [open(weaker()), converted(weaker())].map(|model| logprobs("ministral3", &model.unwrap()));
    assert!(distance(&folder, &file) < 1e-4);
    // As `sconce quantize` 0.1 wrote it.
    let released = json!({
        "llama.rope.scaling.yarn_attn_factor": 0.878,
        "llama.rope.scaling.yarn_truncate": true,
        "general.type": "model",
        "general.quantization_version": 2,
    });
    assert!(distance(&stated, &logprobs("yarn", &open(gguf_with("yarn", released)).unwrap())) < 1e-4);
}

#[test]
fn suppressed_tokens_are_never_sampled() {
    let case = &Fixture::named("qwen3").cases[0];
    let [(best, _), (second, _), (third, _), ..] = case.logprobs[0][..] else {
        panic!("too few tokens are ranked")
    };
    let banned = json!([best, second, 1_000_000]);
    let folder =
        || folder_with("qwen3", "generation_config.json", |json| json["suppress_tokens"] = banned.clone());
    let gguf = gguf_with("qwen3", json!({ "tokenizer.ggml.suppress_tokens": banned }));
    for model in [open(folder()), converted(folder()), open(gguf)] {
        let mut request = case.request();
        request.sampling.logit_bias = vec![(best, 100.0)];
        let tokens = run(&mut engine(&model.unwrap(), DeviceChoice::Cpu, |_| ()), request).tokens;
        assert!(tokens[0] == third && !tokens.contains(&best) && !tokens.contains(&second), "{tokens:?}");
    }
}
