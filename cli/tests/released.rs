//! The real binary on released models, against transformers. `smollm2_fixture.py` and `vision_answers.py` in
//! `tests/oracle` make the answers.

#[path = "../../tests/common/skip.rs"]
mod skip;

use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use serde::Deserialize;
use skip::{NO_ADAPTER, skip};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SEEING_MODEL: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";
const TOLERANCE: f32 = 0.05;

#[derive(Deserialize)]
struct Answers {
    question: String,
    chat: Expected,
}

#[derive(Deserialize)]
struct Expected {
    prompt: Vec<u32>,
    tokens: Vec<u32>,
    text: Option<String>,
    logprobs: Vec<Vec<(u32, f32)>>,
}

#[derive(Deserialize)]
struct Pictures {
    cases: Vec<Picture>,
}

#[derive(Deserialize)]
struct Picture {
    messages: serde_json::Value,
    image_tokens: Option<usize>,
    #[serde(flatten)]
    answer: Expected,
}

#[derive(Deserialize)]
struct Printed {
    prompt_tokens: Vec<u32>,
    tokens: Vec<u32>,
    text: String,
    finish_reason: String,
    logprobs: Vec<Vec<Logprob>>,
}

#[derive(Deserialize)]
struct Logprob {
    id: u32,
    logprob: f32,
}

/// The standard output of a run that succeeds, or the standard error of one that fails.
fn sconce(arguments: &[&str]) -> Result<Vec<u8>, String> {
    let Output { status, stdout, stderr } =
        Command::new(env!("CARGO_BIN_EXE_sconce")).args(arguments).stdin(Stdio::null()).output().unwrap();
    if status.success() {
        Ok(stdout)
    } else {
        Err(format!("{} ({status})", String::from_utf8_lossy(&stderr).trim()))
    }
}

fn agrees_with_transformers(device: &str) {
    static DOWNLOAD: LazyLock<Result<Vec<u8>, String>> = LazyLock::new(|| sconce(&["pull", MODEL]));
    if let Err(cause) = &*DOWNLOAD {
        return skip(&format!("{MODEL} could not be downloaded: {cause}"));
    }
    let Answers { question, chat } =
        serde_json::from_str(include_str!("../../tests/fixtures/models/smollm2.json")).unwrap();
    check(&[&question, "-m", MODEL], device, &chat);
}

/// The first `count` pictures from the folder, and the first from GGUF.
fn sees_as_transformers_does(device: &str, count: usize) {
    static DOWNLOAD: LazyLock<Result<Vec<u8>, String>> = LazyLock::new(|| sconce(&["pull", SEEING_MODEL]));
    if let Err(cause) = &*DOWNLOAD {
        return skip(&format!("{SEEING_MODEL} could not be downloaded: {cause}"));
    }
    let scratch = tempfile::tempdir().unwrap();
    let gguf = scratch.path().join("model.gguf").to_string_lossy().into_owned();
    sconce(&["quantize", SEEING_MODEL, &gguf, "BF16"]).unwrap();
    let Pictures { cases } =
        serde_json::from_str(include_str!("../../tests/fixtures/models/smolvlm.json")).unwrap();
    for (index, model) in (0..count).map(|index| (index, SEEING_MODEL)).chain([(0, &*gguf)]) {
        let Picture { messages, image_tokens, answer } = &cases[index];
        let [name, question] =
            ["0/name", "1/text"].map(|it| messages.pointer(&format!("/0/content/{it}")).unwrap());
        let image =
            format!("{}/../tests/fixtures/images/{}", env!("CARGO_MANIFEST_DIR"), name.as_str().unwrap());
        let limit = image_tokens.map(|tokens| format!("--image-max-tokens={tokens}"));
        let mut call = vec![question.as_str().unwrap(), "-m", model, "--image", &image, "--ignore-eos"];
        call.extend(limit.as_deref());
        check(&call, device, answer);
    }
}

fn check(call: &[&str], device: &str, chat: &Expected) {
    // More than expected, so that near-equal tokens may swap places at the end of the list.
    let [length, ranked] = [chat.tokens.len(), 2 * chat.logprobs[0].len()].map(|count| count.to_string());
    let choices = ["--device", device, "--temp", "0", "-n", &length, "--logprobs", &ranked];
    let printed: Printed = match sconce(&[&["run", "--json"], call, &choices].concat()) {
        Err(message) if device == "gpu" && message.contains(NO_ADAPTER) => return skip(NO_ADAPTER),
        result => serde_json::from_slice(&result.unwrap()).unwrap(),
    };

    assert_eq!(printed.prompt_tokens, chat.prompt);
    assert_eq!(printed.tokens, chat.tokens);
    assert_eq!(printed.finish_reason, "length");
    assert!(chat.text.as_ref().is_none_or(|text| *text == printed.text), "{}", printed.text);
    assert_eq!(printed.logprobs.len(), chat.logprobs.len());
    for (position, (expected, actual)) in chat.logprobs.iter().zip(&printed.logprobs).enumerate() {
        for &(token, logprob) in expected {
            let found = actual.iter().find(|entry| entry.id == token).map(|entry| entry.logprob);
            assert!(
                found.is_some_and(|found| (found - logprob).abs() <= TOLERANCE),
                "token {token} at position {position} has {found:?}, not {logprob}"
            );
        }
    }
}

#[test]
fn smollm2_on_the_cpu() {
    agrees_with_transformers("cpu");
}

#[test]
fn smollm2_on_the_gpu() {
    agrees_with_transformers("gpu");
}

#[test]
fn smolvlm_on_the_cpu() {
    sees_as_transformers_does("cpu", 2);
}

#[test]
fn smolvlm_on_the_gpu() {
    sees_as_transformers_does("gpu", 0);
}
