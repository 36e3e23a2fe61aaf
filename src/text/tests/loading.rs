use serde_json::json;

use super::*;
use crate::format::Array;

fn text(text: &str) -> Value {
    Value::String(text.to_owned())
}

fn end_token_names(checkpoint: &Checkpoint) -> Vec<String> {
    let tokenizer = Tokenizer::from_checkpoint(checkpoint, None).unwrap();
    assert!(!tokenizer.end_tokens().contains(&id(&tokenizer, "<s>")));
    tokenizer.end_tokens().iter().map(|&id| tokenizer.decode(&[id]).unwrap()).collect()
}

#[test]
fn an_unknown_or_missing_pre_tokenizer_needs_the_override() {
    let unknown = with_key(open("qwen2.gguf"), "tokenizer.ggml.pre", text("lantern"));
    let mut missing = open("qwen2.gguf");
    missing.metadata.0.remove("tokenizer.ggml.pre");
    for checkpoint in [unknown, missing] {
        let load = |name| Tokenizer::from_checkpoint(&checkpoint, name);
        assert_fails(load(None), ErrorKind::Unsupported, "Name the pre-tokenizer");
        assert_fails(load(Some("torch")), ErrorKind::Unsupported, "`torch`");
        load(Some("qwen2")).unwrap();
    }
}

#[test]
fn the_override_applies_to_folders_but_not_to_sentencepiece() {
    let encode = |model, name| Tokenizer::from_checkpoint(&open(model), name)?.encode("4444", &WITHOUT_BOS);
    assert_eq!(encode("llama3", Some("qwen2")).unwrap(), encode("qwen2", None).unwrap());
    assert_ne!(encode("llama3", None).unwrap(), encode("qwen2", None).unwrap());
    for model in ["llama2", "llama2.gguf"] {
        assert_fails(encode(model, Some("qwen2")), ErrorKind::InvalidRequest, "only a byte-level vocabulary");
    }
}

#[test]
fn a_model_without_a_usable_tokenizer_is_unsupported() {
    let mut bare_folder = open("llama3");
    bare_folder.side_files.clear();
    let mut bare_gguf = open("llama3.gguf");
    bare_gguf.metadata.0.clear();
    let word_level = with_edited_file("llama2", "tokenizer.json", |json| {
        json["model"] = json!({"type": "WordLevel", "vocab": {"a": 0}});
    });
    let named = ["none", "no_vocab", "rwkv"]
        .map(|name| with_key(open("llama3.gguf"), "tokenizer.ggml.model", text(name)));
    for checkpoint in [bare_folder, bare_gguf, word_level].into_iter().chain(named) {
        assert_fails(Tokenizer::from_checkpoint(&checkpoint, None), ErrorKind::Unsupported, "token ids");
    }
}

#[test]
fn damaged_vocabularies_are_refused() {
    let gguf = |model, key, value| with_key(open(model), &format!("tokenizer.ggml.{key}"), value);
    let merges = |line: &str| Value::Array(Array::String(vec![line.to_owned()]));
    let folder = |edit: fn(&mut Json)| with_edited_file("llama3", "tokenizer.json", edit);
    let cases = [
        (gguf("llama3.gguf", "tokens", Value::Array(Array::String(Vec::new()))), "empty"),
        (gguf("llama3.gguf", "token_type", Value::Array(Array::Int(vec![1]))), "1 token types"),
        (gguf("llama2.gguf", "scores", Value::Array(Array::Float(vec![0.0]))), "1 scores"),
        (gguf("llama3.gguf", "merges", merges("é")), "merge"),
        (gguf("llama3.gguf", "merges", merges("no such")), "merge"),
        (gguf("llama3.gguf", "bos_token_id", Value::Int(99_999)), "99999"),
        (with_file(open("llama3"), "tokenizer.json", "<html>"), "tokenizer.json"),
        (with_file(open("llama3"), "tokenizer_config.json", "{"), "tokenizer_config.json"),
        (folder(|json| json["model"]["vocab"]["a"] = 4_000_000_000_u32.into()), "4000000000"),
        (folder(|json| json["model"]["merges"][3] = json!(["no", "such"])), "no such"),
    ];
    for (checkpoint, mention) in cases {
        assert_fails(Tokenizer::from_checkpoint(&checkpoint, None), ErrorKind::InvalidModel, mention);
    }
}

#[test]
fn merges_may_be_written_as_lines() {
    let checkpoint = with_edited_file("llama3", "tokenizer.json", |json| {
        for merge in json["model"]["merges"].as_array_mut().unwrap() {
            *merge = format!("{} {}", merge[0].as_str().unwrap(), merge[1].as_str().unwrap()).into();
        }
    });
    let tokenizer = Tokenizer::from_checkpoint(&checkpoint, None).unwrap();
    for case in list(&expected("llama3")["texts"]) {
        let encoded = tokenizer.encode(case["text"].as_str().unwrap(), &EncodeOptions::default());
        assert_eq!(encoded.unwrap(), ids(&case["ids"]));
    }
}

#[test]
fn the_settings_may_add_tokens() {
    let size = load("qwen2").vocabulary_size() as u32;
    let checkpoint = with_edited_file("qwen2", "tokenizer_config.json", |json| {
        json["added_tokens_decoder"] = json!({(size + 2).to_string(): {"content": "<new>", "special": true}});
    });
    let tokenizer = Tokenizer::from_checkpoint(&checkpoint, None).unwrap();
    assert_eq!(tokenizer.encode("<new>", &WITHOUT_BOS).unwrap(), [size + 2]);
    assert_eq!(tokenizer.decode(&[size, size + 2]).unwrap(), "<new>");
}

#[test]
fn declared_and_well_known_tokens_end_a_generation() {
    for model in ["llama3", "llama3.gguf"] {
        assert_eq!(end_token_names(&open(model)), ["</s>", "<|eot_id|>", "<|end|>"]);
    }
    let start = i64::from(id(&load("qwen2"), "<|start|>"));
    for (model, key, value) in [
        ("qwen2", "generation_config.eos_token_id", Value::Array(Array::Int(vec![start, -1]))),
        ("qwen2", "eos_token_id", Value::Int(start)),
        ("qwen2.gguf", "tokenizer.ggml.eot_token_id", Value::Int(start)),
    ] {
        assert_eq!(end_token_names(&with_key(open(model), key, value)), ["</s>", "<|start|>", "<|im_end|>"]);
    }
}

#[test]
fn an_html_tag_does_not_end_a_generation() {
    let mut checkpoint = with_edited_file("qwen2", "tokenizer.json", |json| {
        json["added_tokens"][1]["special"] = false.into();
    });
    checkpoint.side_files.remove("tokenizer_config.json");
    assert_eq!(end_token_names(&checkpoint), ["<|im_end|>"]);
}

#[test]
fn the_end_of_a_harmony_message_does_not_end_the_generation() {
    // This vocabulary has gpt-oss's control tokens.
    for model in ["smollm", "smollm.gguf"] {
        assert_eq!(end_token_names(&open(model)), ["</s>", "<|return|>", "<|call|>"]);
    }
}

#[test]
fn each_way_to_ask_for_a_closing_token_is_read() {
    let by_post_processor = with_edited_file("qwen2", "tokenizer.json", |json| {
        let single = json!([{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<|start|>"}}]);
        json["post_processor"] = json!({"type": "TemplateProcessing", "single": single});
    });
    let tokenizer = Tokenizer::from_checkpoint(&by_post_processor, None).unwrap();
    assert_eq!(tokenizer.closing_token(), Some(id(&tokenizer, "<|start|>")));
    for checkpoint in [
        with_key(open("qwen2.gguf"), "tokenizer.ggml.add_eos_token", Value::Bool(true)),
        with_edited_file("qwen2", "tokenizer_config.json", |json| json["add_eos_token"] = true.into()),
    ] {
        let tokenizer = Tokenizer::from_checkpoint(&checkpoint, None).unwrap();
        assert_eq!(tokenizer.closing_token(), Some(tokenizer.eos.unwrap()));
    }
    assert!(every_model().all(|name| load(&name).closing_token().is_none()));
}
