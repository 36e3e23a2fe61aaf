use super::*;
use crate::format::{Array, Dialect, Value};

const MATRIX: &str = "blk.0.ffn_up.weight";

/// Where the fields of a matrix's entry are: its dimensions, type and offset.
fn entry(bytes: &[u8], name: &str) -> (usize, usize, usize) {
    let dimensions = after(bytes, name) + 4;
    (dimensions, dimensions + 16, dimensions + 20)
}

/// A file with one key, `k`.
fn with_value(value: &[u8]) -> Model {
    Model::gguf(
        [&b"GGUF\x03\0\0\0"[..], &[0; 8], &1u64.to_le_bytes(), &1u64.to_le_bytes(), b"k", value].concat(),
    )
}

#[test]
fn versions_alignments_and_end_padding_give_equal_weights() {
    for (name, alignment) in [("align-32.gguf", 32), ("align-64.gguf", 64)] {
        for version in [2, 3] {
            let padded = patched(&fixture(name), 4, [version]);
            let last_tensor_bytes = 20;
            for bytes in [&padded[..], &padded[..padded.len() - (alignment - last_tensor_bytes)]] {
                assert_fixture_weights(&Model::gguf(bytes).open(Scope::Everything).unwrap());
            }
        }
    }
}

#[test]
fn every_value_type_is_read() {
    let Checkpoint { dialect, metadata, .. } = Checkpoint::open(&fixture_path("align-32.gguf")).unwrap();
    assert_eq!(dialect, Dialect::Gguf);
    let expected = [
        ("general.architecture", Value::String("llama".into())),
        ("test.uint8", Value::Int(200)),
        ("test.int8", Value::Int(-100)),
        ("test.uint16", Value::Int(60_000)),
        ("test.int16", Value::Int(-30_000)),
        ("test.uint32", Value::Int(4_000_000_000)),
        ("test.int32", Value::Int(-2_000_000_000)),
        ("test.uint64", Value::Int(1 << 40)),
        ("test.int64", Value::Int(-(1 << 40))),
        ("test.float32", Value::Float(0.5)),
        ("test.float64", Value::Float(0.1)),
        ("test.bool", Value::Bool(true)),
        ("test.nested", Value::Array(Array::Nested(vec![Array::Int(vec![1, 2]), Array::Int(vec![3])]))),
        ("tokenizer.ggml.tokens", Value::Array(Array::String(["a", "é", "<s>"].map(String::from).into()))),
        ("tokenizer.ggml.scores", Value::Array(Array::Float(vec![0.0, -1.5, 2.0]))),
    ];
    assert_eq!(metadata.0, expected.map(|(key, value)| (key.to_owned(), value)).into());
}

#[test]
fn a_header_may_span_many_reads() {
    let mut texts: Vec<_> = (0..50_000).map(|number| number.to_string()).collect();
    texts.push("x".repeat(300_000));
    let mut value = [&[9, 0, 0, 0, 8, 0, 0, 0][..], &(texts.len() as u64).to_le_bytes()].concat();
    for text in &texts {
        value.extend([&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat());
    }
    let checkpoint = with_value(&value).open(Scope::Vocabulary).unwrap();
    assert!(checkpoint.metadata.require::<&[String]>("k").unwrap() == texts);
}

#[test]
fn a_vocabulary_needs_no_usable_weights() {
    let good = fixture("align-32.gguf");
    let models = [
        (Model::gguf(fixture("vocabulary.gguf")), "no tensors"),
        (Model::gguf(patched(&good, entry(&good, MATRIX).1, [28])), "type F64"),
        (Model::split().without(SHARDS[1]), "missing"),
    ];
    for (model, fault) in models {
        model.clone().assert_refused(&[fault]);
        let checkpoint = model.open(Scope::Vocabulary).unwrap();
        assert!(checkpoint.tensors.is_empty());
        assert_eq!(checkpoint.metadata.require::<&[String]>("tokenizer.ggml.tokens").unwrap().len(), 3);
    }
}

#[test]
fn other_files_are_called_what_they_are() {
    let good = fixture("align-32.gguf");
    let files: [(&[u8], &str); 12] = [
        (b"", "empty"),
        (HTML, "web page"),
        (LFS_POINTER, "git lfs pull"),
        (&[0; 500], "zeros"),
        (&fixture("single/model.safetensors"), "lone safetensors"),
        (b"PK\x03\x04archive/data.pkl", "zip"),
        (b"\x80\x02}q\x00", "pickle"),
        (b"tjgg\x03\0\0\0", "old GGML"),
        (b"Entry not found", "Entry not found"),
        (&fixture("big-endian.gguf"), "big-endian"),
        (&patched(&good, 4, [1]), "version 1"),
        (&patched(&good, 4, [99]), "version 99"),
    ];
    for (bytes, word) in files {
        Model::gguf(bytes).assert_refused(&["m.gguf: ", word]);
    }
}

#[test]
fn a_cut_anywhere_is_called_truncated() {
    let good = fixture("align-32.gguf");
    let end_padding = 12;
    for length in 1..good.len() - end_padding {
        Model::gguf(&good[..length]).assert_refused(&["m.gguf: ", "truncated", "Download it again"]);
    }
}

#[test]
fn wrong_numbers_in_the_header_are_named() {
    let good = fixture("align-64.gguf");
    let (dimensions, type_id, offset) = entry(&good, MATRIX);
    let tokens = after(&good, "tokenizer.ggml.tokens");
    let alignment = after(&good, "general.alignment") + 4;
    let huge = &(1u64 << 40).to_le_bytes();
    let patches: [(usize, &[u8], &[&str]); 21] = [
        (8, huge, &["tensors, too many"]),
        (16, huge, &["metadata keys, too many"]),
        (24, huge, &["bytes of text, too many"]),
        (32, b"\n", &["no readable name"]),
        (tokens, &[13], &["tokenizer.ggml.tokens", "no value type 13"]),
        (tokens + 8, &1_000_000_000u64.to_le_bytes(), &["tokenizer.ggml.tokens", "too many"]),
        (after(&good, "test.bool") + 4, &[2], &["test.bool", "corrupt"]),
        (after(&good, "test.int16") - 2, b"32", &["`test.int32` appears twice"]),
        (alignment, &[0], &["alignment` is 0"]),
        (alignment, &[48], &["alignment` is 48"]),
        (dimensions - 4, &[5], &[MATRIX, "5 dimensions"]),
        (dimensions, &[*huge, *huge].concat(), &[MATRIX, "too large"]),
        (entry(&good, "blk.0.attn_q.weight").0, &[31], &["attn_q", "31 wide"]),
        (type_id, &[200], &[MATRIX, "type 200"]),
        (type_id, &1043u16.to_le_bytes(), &[MATRIX, "type 1043"]),
        (type_id, &[32], &[MATRIX, "type Q4_0_4_8"]),
        (offset, huge, &[MATRIX, "past the end"]),
        (offset, &(u64::MAX - 63).to_le_bytes(), &[MATRIX, "too large"]),
        (offset, &32u64.to_le_bytes(), &[MATRIX, "not aligned to 64"]),
        (offset, &[0; 8], &[MATRIX, "overlap"]),
        (after(&good, "blk.0.attn_q") - 6, b"ffn_up", &[MATRIX, "appears twice"]),
    ];
    for (position, new, words) in patches {
        Model::gguf(patched(&good, position, new)).assert_refused(&[&["m.gguf: "], words].concat());
    }
}

#[test]
fn deep_arrays_do_not_overflow_the_stack() {
    let array_of_one_array = [9, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0];
    with_value(&[&[9, 0, 0, 0][..], &array_of_one_array.repeat(100_000)].concat())
        .assert_refused(&["nested"]);
}

#[test]
fn any_shard_opens_the_set() {
    for name in SHARDS {
        let checkpoint = Checkpoint::open(&fixture_path(name)).unwrap();
        assert_fixture_weights(&checkpoint);
        assert_eq!(checkpoint.metadata.require::<&str>("general.architecture").unwrap(), "llama");
    }
}

#[test]
fn a_faulty_shard_is_named() {
    for name in SHARDS {
        Model::split().without(name).assert_refused(&[name, "missing"]);
    }
    let second = fixture(SHARDS[1]);
    let replacements = [
        (fixture(SHARDS[2]), "not shard 2"),
        (fixture("align-32.gguf"), "not shard 2"),
        (patched(&second, after(&second, "split.tensors.count") + 4, [9]), "not shard 2"),
        (second[..second.len() - 1].to_vec(), "truncated"),
        (HTML.to_vec(), "web page"),
    ];
    for (bytes, word) in replacements {
        Model::split().with(SHARDS[1], bytes).assert_refused(&[SHARDS[1], word]);
    }
    Model::split().with(SHARDS[1], patched(&second, 8, [1])).assert_refused(&["4 tensors", "hold 5"]);
    Model::gguf(second).assert_refused(&["m.gguf", "-00002-of-00003.gguf"]);
}
