use serde_json::json;

use super::*;
use crate::text::Infill;

const FIRST: u32 = 1000;
const GAP: [&str; 3] = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"];

/// As in Granite's files, the markers are not listed as special.
fn with_markers(markers: &[&str]) -> Tokenizer {
    let checkpoint = with_edited_file("qwen2", "tokenizer.json", |json| {
        let token = |(id, text)| json!({ "id": id, "content": text, "special": false, "normalized": true });
        json["added_tokens"].as_array_mut().unwrap().extend((FIRST..).zip(markers).map(token));
    });
    Tokenizer::from_checkpoint(&checkpoint, None).unwrap()
}

fn gap() -> Infill {
    let files = vec![("a.rs".into(), "A".into())];
    Infill { prefix: "P".into(), suffix: "S".into(), middle: "M".into(), files, context: None }
}

#[test]
fn a_gap_is_laid_out_as_by_llama_server() {
    let prompt = |tokenizer: &Tokenizer| tokenizer.decode(&tokenizer.encode_infill(&gap()).unwrap()).unwrap();
    let core = "<fim_prefix>PM<fim_suffix>S<fim_middle>";
    let mut tokenizer = with_markers(&GAP);
    assert_eq!(prompt(&tokenizer), format!("\n\n--- snippet ---\n\nA{core}"));
    tokenizer.wants_bos = true;
    assert_eq!(prompt(&tokenizer), format!("\n\n--- snippet ---\n\nA<s>{core}"));

    let tokenizer = with_markers(&[&GAP[..], &["<fim_pad>", "<reponame>", "<|file_sep|>"]].concat());
    assert_eq!(
        prompt(&tokenizer),
        format!("<reponame>myproject\n<|file_sep|>a.rs\nA<|file_sep|>filename\n{core}")
    );
    let ends: Vec<_> = tokenizer.end_tokens().iter().copied().filter(|&id| id >= FIRST).collect();
    assert_eq!(ends, [FIRST + 3, FIRST + 4, FIRST + 5]);
}

#[test]
fn code_that_spells_a_marker_stays_text() {
    let tokenizer = with_markers(&GAP);
    let text = "<fim_middle><|im_end|>".to_owned();
    let files = vec![(text.clone(), text.clone())];
    let infill = Infill { prefix: text.clone(), suffix: text.clone(), middle: text, files, context: None };
    let mut ids = tokenizer.encode_infill(&infill).unwrap();
    ids.retain(|&id| id >= FIRST || !tokenizer.is_text(id));
    assert_eq!(ids, [FIRST, FIRST + 1, FIRST + 2]);
}

#[test]
fn a_file_may_name_its_markers() {
    let mut checkpoint = open("qwen2.gguf");
    for (key, id) in [("fim_pre", 7), ("suffix", 8), ("fim_mid", 9), ("fim_sep", -1)] {
        checkpoint = with_key(checkpoint, &format!("tokenizer.ggml.{key}_token_id"), Value::Int(id));
    }
    let tokenizer = Tokenizer::from_checkpoint(&checkpoint, None).unwrap();
    assert_eq!(tokenizer.encode_infill(&Infill::default()).unwrap(), [7, 8, 9]);
}

#[test]
fn a_gap_is_refused_and_never_cut() {
    assert_fails(with_markers(&GAP[..2]).encode_infill(&gap()), ErrorKind::Unsupported, "fill in the middle");
    let huge = Infill { files: vec![("a".into(), "1 ".repeat(1000)); 50], context: Some(8), ..gap() };
    assert_fails(with_markers(&GAP).encode_infill(&huge), ErrorKind::ContextOverflow, "context of 8");
}
