//! Ollama's GGUF layouts give the same answers as llama.cpp's. `tests/oracle/ollama_fixtures.py` makes the files.

#[allow(unused_macros, reason = "a layout is the same on every device")]
mod common;
#[path = "encoders/fixture.rs"]
#[allow(dead_code, reason = "the tests of encoders use the rest")]
mod encoders;

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use common::{Fixture, check_cases, engine};
use sconce::{
    Chat, Contents, Conversion, DeviceChoice, EncodeOptions, ErrorKind, Message, Model, ModelOptions,
    QuantizeOptions, Target, Tokenizer,
};

const CPU: DeviceChoice = DeviceChoice::Cpu;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/ollama/{name}.gguf"))
}

fn open(name: &str) -> Model {
    Model::open(path(name), &ModelOptions::default()).unwrap()
}

#[test]
fn decoders_give_transformers_answers() {
    for name in ["gemma3", "gemma4_moe", "gpt_oss", "ministral3", "mistral", "qwen3_moe", "qwen3_5_moe"] {
        check_cases(&Fixture::named(name), &mut engine(&open(name), CPU, |_| {}), "Ollama's");
    }
}

#[test]
fn encoders_give_sentence_transformers_answers() {
    for name in ["bert", "embedding_gemma", "xlm_roberta"] {
        encoders::Fixture::named(name).check_plain(&mut engine(&open(name), CPU, |_| {}), CPU, "Ollama's");
    }
}

#[test]
fn gemmas_vocabularies_read_text_as_their_folders_do() {
    for name in ["gemma3", "gemma4"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/text").join(name);
        let [expected, found] = [folder, path(&format!("{name}_vocabulary"))].map(|path| {
            let tokenizer = Tokenizer::open(path, &ModelOptions::default()).unwrap();
            tokenizer.encode("The lamp is  lit.\n", &EncodeOptions::default()).unwrap()
        });
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn gemma3_gets_the_builtin_template() {
    let chat = Chat::new(vec![Message::user("Hi")]);
    let prompt = chat.render_for(path("gemma3_vocabulary"), &ModelOptions::default()).unwrap();
    assert_eq!(prompt, "<start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\n");
}

#[test]
fn a_conversion_has_llama_cpps_layout() {
    let scratch = tempfile::tempdir().unwrap();
    let output = scratch.path().join("model.gguf");
    let go_on = |_, _| ControlFlow::Continue(());
    let options = QuantizeOptions::new(Target::Mix("F16".parse().unwrap()));
    Conversion::plan(path("gpt_oss"), &options, &go_on).unwrap().write(&output, &go_on).unwrap();
    assert_eq!(Contents::open(&output).unwrap().metadata["general.architecture"], "gpt-oss");
    let model = Model::open(output, &ModelOptions::default()).unwrap();
    check_cases(&Fixture::named("gpt_oss"), &mut engine(&model, CPU, |_| {}), "converted");
}

#[test]
fn other_layouts_are_refused_by_name() {
    // Each replaces bytes of the header by as many others.
    let cases: [(&str, &[u8], &[u8], &str); 4] = [
        (
            "qwen3_5_moe",
            b"v_head_reordered\x07\0\0\0\x01",
            b"v_head_reordered\x07\0\0\0\0",
            "ssm.v_head_reordered",
        ),
        ("ministral3", b"mscale\x06\0\0\0\0\0\x80\x3f", b"mscale\x06\0\0\0\0\0\0\x3f", "rope.scaling.mscale"),
        ("gemma4_moe", b"rope_freqs.weight", b"v.pe_freqs.weight", "lacks the tensor rope_freqs"),
        ("gpt_oss", b"blk.0.ffn_gate_exps.weight", b"blk.0.ffn_gate_up_exps.wei", "take turns"),
    ];
    for (name, old, new, mention) in cases {
        let mut file = fs::read(path(name)).unwrap();
        let start = file.windows(old.len()).position(|bytes| bytes == old).unwrap();
        file[start..][..old.len()].copy_from_slice(new);
        let error = Model::from_files([("model.gguf".into(), file)], &ModelOptions::default()).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(mention), "{error}");
    }
}
