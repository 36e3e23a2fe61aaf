//! Every tiny model that embeds or reranks gives sentence-transformers' answers: as a folder, as llama.cpp converts
//! it, and as we do.

#[path = "../common/mod.rs"]
mod common;
mod fixture;
mod folders;

use std::fs;

use common::{engine, on_every_device};
use fixture::{Fixture, converted, open};
use sconce::{DeviceChoice, EmbeddingOptions, Model, ModelOptions, Pooling, Purpose};

fn agrees_with_sentence_transformers(name: &str, device: DeviceChoice) {
    let fixture = Fixture::named(name);
    let models = [("folder", open(fixture.files())), ("converted", converted(fixture.files()))];
    for (kind, model) in models {
        let model = model.unwrap();
        let purpose = if fixture.query.is_some() { Purpose::Reranking } else { Purpose::Embedding };
        assert_eq!(model.purpose(), purpose, "{name}, {kind}");
        let mut engine = engine(&model, device, |_| {});
        fixture.check_plain(&mut engine, device, kind);
        fixture.check_settings(&mut engine, device, kind);
    }
    // llama.cpp's converter keeps neither prompts nor the longest text, and for some decoders no pooling.
    let theirs = fixture.path.join("model.gguf");
    if theirs.exists() {
        let model = Model::open(theirs, &ModelOptions::default()).unwrap();
        let mut options = EmbeddingOptions::default();
        options.pooling = (model.architecture() == "llama").then_some(Pooling::Mean);
        fixture.check_with(&mut engine(&model, device, |_| {}), &options, device, "llama.cpp's file");
    }
}

macro_rules! fixtures {
    ($($name:ident),+) => {
        const TESTED: &[&str] = &[$(stringify!($name)),+];

        $(fn $name(device: DeviceChoice) {
            agrees_with_sentence_transformers(stringify!($name), device);
        })+

        on_every_device!($($name),+);
    };
}

fixtures!(
    bert,
    bert_dense,
    bert_reranker,
    xlm_roberta,
    xlm_roberta_reranker,
    nomic_bert,
    modern_bert,
    modern_bert_reranker,
    modern_bert_biases,
    embedding_gemma,
    qwen3_embedding,
    qwen3_reranker,
    qwen3_classifier,
    llama_bidirectional,
    mistral_bidirectional,
    gemma4_bidirectional
);

#[test]
fn no_fixture_is_left_out() {
    for entry in fs::read_dir(fixture::root()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        assert!(!entry.path().is_dir() || TESTED.contains(&name.as_str()), "add {name} to `fixtures!`");
    }
}
