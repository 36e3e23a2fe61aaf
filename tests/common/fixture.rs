//! The tiny models, with transformers' answers. `tests/oracle/model_fixtures.py` makes them.

use std::fs;
use std::path::{Path, PathBuf};

use sconce::{FinishReason, Model, ModelOptions, Request};
use serde::Deserialize;

use super::Reply;

/// More than the fixtures hold, so that near-equal tokens may swap places at the end of the list.
const EXTRA_LOGPROBS: usize = 4;

#[derive(Deserialize)]
pub struct Fixture {
    #[serde(skip)]
    pub path: PathBuf,
    pub tolerance: f32,
    pub cases: Vec<Case>,
    /// Ranks every token.
    pub whole_vocabulary: Case,
}

/// A prompt and its greedy continuation.
#[derive(Deserialize)]
pub struct Case {
    pub prompt: Vec<u32>,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<Vec<(u32, f32)>>,
}

/// A file or folder under `tests/fixtures`.
pub fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

impl Fixture {
    pub fn named(name: &str) -> Self {
        let path = fixture_path("models").join(name);
        let answers = serde_json::from_slice(&fs::read(path.join("answers.json")).unwrap()).unwrap();
        Self { path, ..answers }
    }

    pub fn folder(&self) -> Model {
        Model::open(self.path.join("folder"), &ModelOptions::default()).unwrap()
    }

    pub fn gguf(&self) -> Model {
        let paths = fs::read_dir(&self.path).unwrap().map(|entry| entry.unwrap().path());
        let first = paths.filter(|path| path.extension().is_some_and(|ending| ending == "gguf")).min();
        Model::open(first.unwrap(), &ModelOptions::default()).unwrap()
    }

    /// Asserts that `reply` is transformers' answer to `case`.
    #[track_caller]
    pub fn check(&self, case: &Case, reply: &Reply, setting: &str) {
        case.check(reply, self.tolerance, &format!("{}, {setting}", self.path.display()));
    }
}

impl Case {
    #[track_caller]
    pub fn check(&self, reply: &Reply, tolerance: f32, setting: &str) {
        let setting = format!("{setting}, prompt of {}", self.prompt.len());
        assert_eq!(reply.finish_reason(), FinishReason::Length, "{setting}");
        assert_eq!(reply.tokens, self.tokens, "{setting}");
        for (position, (expected, actual)) in self.logprobs.iter().zip(&reply.logprobs).enumerate() {
            assert!(actual.is_sorted_by(|a, b| a.logprob >= b.logprob), "{setting}: {actual:?}");
            for &(token, logprob) in expected {
                let found = actual.iter().find(|entry| entry.token == token).map(|entry| entry.logprob);
                assert!(
                    found.is_some_and(|found| (found - logprob).abs() <= tolerance),
                    "{setting}: token {token} at position {position} has {found:?}, not {logprob}"
                );
            }
        }
    }

    pub fn request(&self) -> Request {
        self.greedy(Request::new(self.prompt.clone()))
    }

    pub fn greedy(&self, mut request: Request) -> Request {
        request.max_tokens = Some(self.tokens.len());
        request.logprobs = self.logprobs[0].len() + EXTRA_LOGPROBS;
        request.sampling.temperature = 0.0;
        request.ignore_eos = true;
        request
    }
}

/// One for each way to remember: full attention, a window that gives pages back, both by turns, a recurrent state,
/// and KV that layers share.
pub fn kinds_of_memory() -> [Fixture; 5] {
    ["llama3", "mistral", "gpt_oss", "qwen3_5", "gemma4_shared"].map(Fixture::named)
}

/// Those that build on them: keys that turn by other angles in a long sequence, a latent, Mamba's state, and chosen
/// blocks with n-grams.
pub fn further_kinds_of_memory() -> [Fixture; 4] {
    ["phi4", "deepseek_v3", "granite4_hybrid", "qwen4_exp"].map(Fixture::named)
}
