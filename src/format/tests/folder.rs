use super::*;
use crate::format::{Array, Dialect, Value};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const FIRST: &str = "model-00001-of-00002.safetensors";
const SECOND: &str = "model-00002-of-00002.safetensors";

fn safetensors(header: &str, data_bytes: usize) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![1; data_bytes]].concat()
}

fn one_tensor(dtype: &str, shape: &str, offsets: &str) -> Vec<u8> {
    safetensors(&format!(r#"{{"w":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}}}"#), 8)
}

#[test]
fn whole_and_sharded_folders_give_equal_weights() {
    for name in ["single", "sharded"] {
        let checkpoint = Checkpoint::open(&fixture_path(name)).unwrap();
        assert_fixture_weights(&checkpoint);
        assert_eq!(checkpoint.dialect, Dialect::HuggingFace);
        assert!(checkpoint.side_files.keys().eq(["tokenizer.json"]));
    }
}

#[test]
fn configs_are_flattened() {
    let marked = format!("\u{FEFF}{}", String::from_utf8(fixture("single/config.json")).unwrap());
    let expected = [
        ("hidden_size", Value::Int(32)),
        ("rope_scaling.factor", Value::Float(8.0)),
        ("rope_scaling.rope_type", Value::String("llama3".into())),
        ("sliding_window", Value::Null),
        ("tie_word_embeddings", Value::Bool(true)),
        ("architectures", Value::Array(Array::String(vec!["LlamaForCausalLM".into()]))),
        ("factors", Value::Array(Array::Float(vec![1.0, 1.5]))),
        ("time_step_limit.0", Value::Float(0.0)),
        ("time_step_limit.1", Value::String("Infinity".into())),
        ("comment", Value::String("a \"NaN\" stays".into())),
        ("generation_config.eos_token_id", Value::Array(Array::Int(vec![2, 0]))),
    ];
    for config in [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()] {
        let checkpoint = Model::folder("single").with("config.json", config).open(Scope::Everything).unwrap();
        assert_eq!(
            checkpoint.metadata.0,
            expected.clone().map(|(key, value)| (key.to_owned(), value)).into()
        );
    }
}

#[test]
fn a_vocabulary_needs_no_usable_weights() {
    let single = || Model::folder("single");
    let quantized =
        |config: &str| single().with("config.json", format!(r#"{{"quantization_config":{config}}}"#));
    let models = [
        (single().without(WEIGHTS), "no weights"),
        (single().without(WEIGHTS).with("pytorch_model.bin", "PK"), "pytorch_model.bin"),
        (single().without("config.json"), "config.json is missing"),
        (Model::folder("sharded").without(INDEX), INDEX),
        (quantized(r#"{"quant_method":"gptq"}"#), "GPTQ"),
        (quantized(r#"{"quant_method":"awq"}"#), "AWQ"),
        (quantized(r#"{"quant_method":"modelopt","quant_algo":"NVFP4"}"#), "ModelOpt's NVFP4"),
        (quantized(r#"{"quant_method":"compressed-tensors","format":"pack-quantized"}"#), "pack-quantized"),
        (quantized(r#"{"load_in_4bit":true}"#), "bitsandbytes"),
    ];
    for (model, fault) in models {
        model.clone().assert_refused(&[fault]);
        let checkpoint = model.open(Scope::Vocabulary).unwrap();
        assert!(checkpoint.tensors.is_empty() && checkpoint.side_files.contains_key("tokenizer.json"));
    }
}

#[test]
fn a_folder_may_hold_one_gguf_model() {
    let model = Model::split().with("config.json", "{}").with("mmproj-F16.gguf", "").with("._split.gguf", "");
    let model = model.with("eagle3-m.gguf", "").with("dflash-m.gguf", "").with("dspark-m.gguf", "");
    assert_fixture_weights(&model.clone().open(Scope::Everything).unwrap());
    model.with("other.gguf", "").assert_refused(&["several", "other.gguf", SHARDS[0]]);
}

#[test]
fn a_failed_download_of_any_file_is_named() {
    for name in ["config.json", "generation_config.json", "tokenizer.json", INDEX, SECOND] {
        for (bytes, word) in
            [(&b""[..], "empty"), (HTML, "web page"), (LFS_POINTER, "LFS"), (&[0; 99], "zeros")]
        {
            Model::folder("sharded").with(name, bytes).assert_refused(&[&format!("{name}: "), word]);
        }
    }
    Model::folder("single").with("config.json", r#"{"a": 1"#).assert_refused(&["config.json", "truncated"]);
    Model::folder("single").with("config.json", "[1]").assert_refused(&["config.json", "corrupt"]);
}

#[test]
fn a_cut_anywhere_is_called_truncated() {
    let model = Model::folder("single");
    let good = fixture("single/model.safetensors");
    for length in 1..good.len() {
        model.clone().with(WEIGHTS, &good[..length]).assert_refused(&[WEIGHTS, "truncated"]);
    }
}

#[test]
fn wrong_safetensors_headers_are_refused() {
    let open = |bytes: Vec<u8>| Model::folder("single").with(WEIGHTS, bytes).open(Scope::Everything);
    assert_eq!(open(one_tensor("F32", "[2]", "[0,8]")).unwrap().tensors[0].shape, [2]);
    let files = [
        (one_tensor("U8", "[8]", "[0,8]"), "type U8"),
        (one_tensor("F8_E5M2", "[8]", "[0,8]"), "type F8_E5M2"),
        (one_tensor("F7", "[8]", "[0,8]"), "F7"),
        (one_tensor("F32", "[3]", "[0,8]"), "corrupt"),
        (one_tensor("F32", "[2]", "[8,0]"), "corrupt"),
        (one_tensor("F32", "[1]", "[4,8]"), "corrupt"),
        (one_tensor("F32", "[1099511627776,1099511627776]", "[0,8]"), "corrupt"),
        (one_tensor("F32", "[1]", "[0,4]"), "4 bytes longer"),
        (safetensors(&"{\"a\":".repeat(100_000), 0), "corrupt"),
        (patched(&fixture("single/model.safetensors"), 5, [1]), "too large"),
        (b"PK\x03\x04archive/data.pkl".to_vec(), "zip"),
        (fixture("align-32.gguf"), "is a GGUF file"),
    ];
    for (bytes, word) in files {
        assert_refused(open(bytes), &["model.safetensors: ", word]);
    }
}

#[test]
fn shards_must_agree_with_their_index() {
    let model = Model::folder("sharded");
    let index = &model.0[INDEX];
    model.clone().without(SECOND).assert_refused(&[SECOND, "missing"]);
    model.clone().with(SECOND, model.0[FIRST].clone()).assert_refused(&[SECOND, "blk.0.ffn_up.weight"]);
    model.clone().with(SECOND, fixture("single/model.safetensors")).assert_refused(&["appears twice"]);
    model.clone().with(INDEX, replaced(index, FIRST, "../x")).assert_refused(&[INDEX, "corrupt"]);
    model.clone().with(INDEX, r#"{"weight_map":{}}"#).assert_refused(&[INDEX, "corrupt"]);
}
