//! What a folder's other files say is followed, known to be harmless, or refused by name.

use sconce::{DeviceChoice, ErrorKind, Model, ModelOptions, Pooling, Purpose};
use serde_json::{Value, json};

use crate::common::{self, engine};
use crate::fixture::{Files, Fixture, converted, open};

/// With one setting of a JSON file, which may be new, replaced.
fn with(mut files: Files, name: &str, key: &str, value: Value) -> Files {
    let mut json = files.get(name).map_or(json!({}), |bytes| serde_json::from_slice(bytes).unwrap());
    match json.pointer_mut(key) {
        Some(old) => *old = value,
        None => json[&key[1..]] = value,
    }
    files.insert(name.into(), json.to_string().into());
    files
}

fn without(fixture: &str, starts: &[&str]) -> Files {
    let mut files = Fixture::named(fixture).files();
    files.retain(|name, _| !starts.iter().any(|start| name.starts_with(start)));
    files
}

#[track_caller]
fn assert_refused(files: Files, kind: ErrorKind, words: &str) {
    for result in [open(files.clone()), converted(files)] {
        let error = result.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{words}: {error:?}");
    }
}

#[test]
fn what_is_not_computed_is_refused_by_name() {
    let pooling = "1_Pooling/config.json";
    let whole = "sentence_bert_config.json";
    let settings = [
        ("bert", "config.json", "/position_embedding_type", json!("relative_key"), "position_embedding_type"),
        ("bert", "config.json", "/is_decoder", json!(true), "is_decoder"),
        ("bert", "config.json", "/hidden_act", json!("relu"), "`relu`"),
        ("nomic_bert", "config.json", "/rotary_emb_interleaved", json!(true), "rotary_emb_interleaved"),
        ("nomic_bert", "config.json", "/activation_function", json!("gelu"), "activation_function"),
        ("modern_bert", "config.json", "/rope_scaling", json!({ "factor": 2 }), "rope_scaling"),
        ("bert", pooling, "/pooling_mode", json!("weightedmean"), "`weightedmean`"),
        ("bert", pooling, "/pooling_mode", json!(["mean", "cls"]), "`mean and cls`"),
        ("xlm_roberta", pooling, "/pooling_mode_max_tokens", json!(true), "`cls and max`"),
        ("bert", "modules.json", "/2/type", json!("sentence_transformers.models.LayerNorm"), "`LayerNorm`"),
        ("bert", "modules.json", "/2/type", json!("own_code.Normalize"), "`own_code.Normalize`"),
        (
            "embedding_gemma",
            "modules.json",
            "/2/type",
            json!("sentence_transformers.models.Normalize"),
            "`Dense`",
        ),
        ("bert_dense", "2_Dense/config.json", "/activation_function", json!("torch.nn.ReLU"), "ReLU"),
        ("bert_dense", "2_Dense/config.json", "/use_residual", json!(true), "use_residual"),
        (
            "bert_dense",
            "2_Dense/config.json",
            "/module_input_name",
            json!("token_embeddings"),
            "token_embeddings",
        ),
        ("bert", "config_sentence_transformers.json", "/truncate_dim", json!(8), "truncate_dim"),
        ("bert", whole, "/query_length", json!(8), "query_length"),
        ("qwen3_embedding", whole, "/modality_config", json!({ "message": { "format": "flat" } }), "message"),
        // Then its classifier would be left out.
        (
            "bert_reranker",
            "config.json",
            "/architectures",
            json!(["BertForTokenClassification"]),
            "classifier.",
        ),
    ];
    for (fixture, name, key, value, words) in settings {
        assert_refused(
            with(Fixture::named(fixture).files(), name, key, value),
            ErrorKind::Unsupported,
            words,
        );
    }
}

#[test]
fn damaged_and_missing_files_are_named() {
    let settings = [
        ("bert", "modules.json", "/1/path", json!("../1_Pooling"), "not a folder within"),
        ("bert", "config_sentence_transformers.json", "/default_prompt_name", json!("absent"), "`absent`"),
        ("bert", "sentence_bert_config.json", "/max_seq_length", json!(0), "max_seq_length"),
        ("bert", "config.json", "/type_vocab_size", json!(3), "token_type_embeddings"),
        ("xlm_roberta", "config.json", "/pad_token_id", json!(500), "max_position_embeddings"),
        ("embedding_gemma", "2_Dense/config.json", "/bias", json!(true), "linear.bias is missing"),
        ("qwen3_reranker", "1_LogitScore/config.json", "/true_token_id", json!(9693), "9693"),
    ];
    for (fixture, name, key, value, words) in settings {
        assert_refused(
            with(Fixture::named(fixture).files(), name, key, value),
            ErrorKind::InvalidModel,
            words,
        );
    }
    for name in ["1_Pooling/config.json", "3_Dense/model.safetensors"] {
        let error = open(without("embedding_gemma", &[name])).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidModel && error.to_string().starts_with(name), "{error:?}");
    }
}

#[test]
fn a_classifier_with_several_labels_is_no_reranker() {
    let mut files = Fixture::named("bert_reranker").files();
    let weights = files.get_mut("model.safetensors").unwrap();
    let shape = weights.windows(6).position(|bytes| bytes == b"[1,32]").unwrap();
    weights[shape..][..6].copy_from_slice(b"[2,16]");
    assert_refused(files, ErrorKind::Unsupported, "2 labels");
}

#[test]
fn an_encoder_without_modules_takes_the_mean() {
    let model = open(without("modern_bert", &["modules.json"])).unwrap();
    let device = DeviceChoice::Cpu;
    Fixture::named("modern_bert").check_plain(&mut engine(&model, device, |_| {}), device, "no modules");
}

#[test]
fn a_reranker_without_modules_is_known_by_its_card() {
    let described = ["modules.json", "1_", "sentence_bert", "config_sentence", "chat_template"];
    let files = without("qwen3_reranker", &described);
    for model in [open(files.clone()), converted(files.clone())] {
        let device = DeviceChoice::Cpu;
        Fixture::named("qwen3_reranker").check_plain(
            &mut engine(&model.unwrap(), device, |_| {}),
            device,
            "card",
        );
    }
    let unnamed = files.into_iter().filter(|(name, _)| name != "README.md").collect();
    assert_eq!(open(unnamed).unwrap().purpose(), Purpose::Generation);
}

#[test]
fn a_decoder_that_only_declares_a_pooling_still_generates() {
    let fixture = common::Fixture::named("qwen3");
    let mut files = without("qwen3_embedding", &["config", "model.safetensors", "tokenizer"]);
    for name in ["config.json", "model.safetensors"] {
        files.insert(name.into(), std::fs::read(fixture.path.join("folder").join(name)).unwrap());
    }
    for model in [open(files.clone()), converted(files)] {
        let model = model.unwrap();
        assert_eq!(model.pooling(), Some(Pooling::Last));
        common::check_cases(&fixture, &mut engine(&model, DeviceChoice::Cpu, |_| {}), "with modules");
    }
}

#[test]
fn quantizing_while_loading_keeps_embeddings_close() {
    let embed = |name: &str, mix: Option<&str>| {
        let mut options = ModelOptions::default();
        options.quantization = mix.map(|mix| mix.parse().unwrap());
        let model = Model::from_files(Fixture::named(name).files(), &options).unwrap();
        assert_eq!(model.weight_format(), mix.unwrap_or("F16"));
        let mut engine = engine(&model, DeviceChoice::Cpu, |_| {});
        pollster::block_on(engine.embed(["a lamp on the wall"], &Default::default())).unwrap().concat()
    };
    for name in ["xlm_roberta", "modern_bert", "embedding_gemma"] {
        let cosine: f32 = embed(name, None).iter().zip(embed(name, Some("Q8_0"))).map(|(a, b)| a * b).sum();
        assert!(cosine > 0.99, "{name}: {cosine}");
    }
}
