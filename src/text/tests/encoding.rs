use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::*;
use crate::text::bpe::{Bpe, Scratch};
use crate::text::named_splits::NAMED_SPLITS;
use crate::text::word_model::WordModel;

#[test]
fn ids_and_their_decoding_equal_transformers() {
    for model in every_model() {
        let tokenizer = load(&model);
        for case in list(&expected(&model)["texts"]) {
            let text = case["text"].as_str().unwrap();
            let encode = |options| tokenizer.encode(text, &options).unwrap();
            assert_eq!(encode(EncodeOptions::default()), ids(&case["ids"]), "{model}: {text:?}");
            if case["unparsed"].is_array() {
                assert_eq!(encode(AS_PLAIN_TEXT), ids(&case["unparsed"]), "{model}: {text:?}");
            }
            // Like sentencepiece, and unlike transformers, we see the text as starting after control tokens.
            if !(tokenizer.has_space_prefix && text.starts_with("<|start|>")) {
                assert_eq!(tokenizer.decode(&encode(WITHOUT_BOS)).unwrap(), case["decoded"], "{model}");
            }
        }
    }
}

#[test]
fn every_pre_tokenizer_name_equals_llama_cpp() {
    let checkpoint = open("llama3.gguf");
    let expected = expected("pre_tokenizers");
    for &name in NAMED_SPLITS.iter().flat_map(|split| split.names) {
        let is_named = |group: &&Json| list(&group["names"]).contains(&name.into());
        let group = list(&expected).iter().find(is_named).expect(name);
        let tokenizer = Tokenizer::from_checkpoint(&checkpoint, Some(name)).unwrap();
        let encoded = tokenizer.encode(group["text"].as_str().unwrap(), &WITHOUT_BOS).unwrap();
        assert_eq!(encoded, ids(&group["ids"]), "{name}");
    }
}

#[test]
fn gemma_4_merges_runs_of_newlines_as_the_reference_does() {
    let tokenizer = load("gemma4.gguf");
    let expected = expected("gemma4");
    for count in 1..=40 {
        let text = format!("a{}b", "\n".repeat(count));
        let case = list(&expected["texts"]).iter().find(|case| case["text"] == text).unwrap();
        assert_eq!(tokenizer.encode(&text, &EncodeOptions::default()).unwrap(), ids(&case["ids"]));
    }
}

#[test]
fn bos_is_not_doubled() {
    for model in ["llama3", "llama3.gguf", "llama2", "llama2.gguf"] {
        let tokenizer = load(model);
        let encode = |text| tokenizer.encode(text, &EncodeOptions::default()).unwrap();
        assert_eq!(encode("<s>a lamp"), encode("a lamp"));
        assert_eq!(encode("a lamp").first().copied(), tokenizer.bos());
        assert_eq!(tokenizer.decode(&encode("a lamp")).unwrap(), "<s>a lamp");
    }
}

fn assert_a_million_take_seconds_and_decode_back(letter: &str) {
    let text = letter.repeat(1_000_000);
    let mut patterns_seen = HashSet::new();
    let splits = NAMED_SPLITS.iter().filter(|split| patterns_seen.insert(split.patterns));
    let byte_level = splits.map(|split| ("llama3.gguf", Some(split.names[0])));
    let others = ["llama2.gguf", "gemma4.gguf", "llama2", "llama3"].map(|model| (model, None));
    for (model, pre_tokenizer) in byte_level.chain(others) {
        let tokenizer = Tokenizer::from_checkpoint(&open(model), pre_tokenizer).unwrap();
        let start = Instant::now();
        let encoded = tokenizer.encode(&text, &WITHOUT_BOS).unwrap();
        assert!(start.elapsed() < Duration::from_secs(20), "{model} {pre_tokenizer:?}");
        assert!(tokenizer.decode(&encoded).unwrap() == text, "{model} {pre_tokenizer:?}");
    }
}

#[test]
fn a_million_letters() {
    assert_a_million_take_seconds_and_decode_back("A");
}

#[test]
fn a_million_spaces() {
    assert_a_million_take_seconds_and_decode_back(" ");
}

#[test]
fn a_million_newlines() {
    assert_a_million_take_seconds_and_decode_back("\n");
}

#[test]
fn a_million_carets() {
    assert_a_million_take_seconds_and_decode_back("^");
}

#[test]
fn decoding_refuses_an_id_past_the_vocabulary() {
    let tokenizer = load("llama3.gguf");
    let size = tokenizer.vocabulary_size() as u32;
    assert_eq!(tokenizer.decode(&[size - 1]).unwrap(), "</think>");
    assert_fails(tokenizer.decode(&[size]), ErrorKind::InvalidRequest, &format!("below {size}"));
}

#[test]
fn without_byte_fallback_a_run_of_unknown_characters_is_one_token() {
    let edit = |json: &mut Json| json["model"]["byte_fallback"] = false.into();
    let tokenizer =
        Tokenizer::from_checkpoint(&with_edited_file("gemma3", "tokenizer.json", edit), None).unwrap();
    assert_eq!(tokenizer.decode(&tokenizer.encode("a𓂀∮b", &WITHOUT_BOS).unwrap()).unwrap(), "a<unk>b");
}

fn bpe(tokenizer: &Tokenizer) -> &Bpe {
    let WordModel::Bpe(bpe) = &tokenizer.model else { panic!("not BPE") };
    bpe
}

#[test]
fn merging_a_word_in_windows_gives_the_tokens_of_merging_it_whole() {
    for model in every_model() {
        let tokenizer = load(&model);
        let expected = expected(&model);
        let texts = list(&expected["texts"]).iter().map(|case| case["text"].as_str().unwrap());
        let word = texts.collect::<String>().replace(' ', "▁") + &"Ġ".repeat(300) + &"ab".repeat(300);
        let encode = |window| {
            let mut ids = vec![];
            let mut scratch = Scratch::default();
            let bpe = bpe(&tokenizer);
            let vocabulary = &tokenizer.vocabulary;
            let is_sure =
                bpe.encode_in_windows(vocabulary, &word, window, &mut scratch, &mut ids, &|_| Ok(()));
            is_sure.unwrap().then_some(ids)
        };
        // Windows of a few tokens often disagree with each other, and have to say so.
        let found: Vec<_> = (1..100).chain([512]).map(encode).collect();
        let whole = encode(word.len()).unwrap();
        assert!(found.iter().flatten().all(|ids| *ids == whole), "{model}");
        assert!(found[0].is_none() && found[99].is_some(), "{model}");
    }
}

#[test]
fn a_text_far_over_its_context_is_refused_part_way() {
    for model in ["llama3", "llama2.gguf", "gemma4"] {
        let tokenizer = load(model);
        let options = EncodeOptions { context: Some(100), ..WITHOUT_BOS };
        for unit in ["a lamp, ", "x", "</s>"] {
            let near = unit.repeat(1000);
            let far = unit.repeat(400_000);
            assert_eq!(
                tokenizer.encode(&near, &options).unwrap(),
                tokenizer.encode(&near, &WITHOUT_BOS).unwrap()
            );
            assert_fails(
                tokenizer.encode(&far, &options),
                ErrorKind::ContextOverflow,
                "more than 32868 tokens",
            );
        }
        // Even within one word.
        let mut ids = vec![];
        let refuse = |_: &[u32]| Err(crate::error::error!(Cancelled, "enough"));
        let word = "x".repeat(1 << 20);
        assert!(
            bpe(&tokenizer)
                .encode(&tokenizer.vocabulary, &word, &mut Scratch::default(), &mut ids, &refuse)
                .is_err()
        );
        assert!((1..1 << 14).contains(&ids.len()));
    }
}
