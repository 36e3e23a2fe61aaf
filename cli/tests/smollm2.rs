//! The real binary on a real model, against transformers. `tests/oracle/smollm2_fixture.py` makes the answers.

#[path = "../../tests/common/skip.rs"]
mod skip;

use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use serde::Deserialize;
use skip::{NO_ADAPTER, skip};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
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
    text: String,
    logprobs: Vec<Vec<(u32, f32)>>,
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
    // More than expected, so that near-equal tokens may swap places at the end of the list.
    let [length, ranked] = [chat.tokens.len(), 2 * chat.logprobs[0].len()].map(|count| count.to_string());
    let choices = ["--device", device, "--temp", "0", "-n", &length, "--logprobs", &ranked];
    let printed: Printed = match sconce(&[&["run", &question, "-m", MODEL, "--json"], &choices[..]].concat())
    {
        Err(message) if device == "gpu" && message.contains(NO_ADAPTER) => return skip(NO_ADAPTER),
        result => serde_json::from_slice(&result.unwrap()).unwrap(),
    };

    assert_eq!(printed.prompt_tokens, chat.prompt);
    assert_eq!(printed.tokens, chat.tokens);
    assert_eq!((printed.text, &*printed.finish_reason), (chat.text, "length"));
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
