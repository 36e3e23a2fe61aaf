//! The commands that use a model, through the real binary, on a tiny model.

mod adapters;
mod chat;
mod cuda;
mod embed;
mod escapes;
mod images;
mod inputs;
mod manuals;
mod memory;
mod others;
mod quantize;
mod run;
#[path = "../../../tests/common/skip.rs"]
mod skip;
mod template;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const END: u32 = 96;

/// A folder with a tiny model, a vocabulary of the ASCII letters and a chat template.
struct Folder(TempDir);

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self::of(&["models/llama3/folder", "ascii"])
    }

    /// With the files of these folders of fixtures.
    fn of(parts: &[&str]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        for part in parts {
            for file in fs::read_dir(fixture(part)).unwrap().map(Result::unwrap) {
                folder.write(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
            }
        }
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// `call` is split at spaces.
    fn command(&self, call: &str) -> Command {
        self.bare_command(&format!("{call} -m ."))
    }

    /// Without a model.
    fn bare_command(&self, call: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
        command.current_dir(&self.0).args(call.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn bare(&self, call: &str) -> Outcome {
        finish(&mut self.bare_command(call), b"")
    }

    fn sconce(&self, call: &str) -> Outcome {
        finish(&mut self.command(call), b"")
    }

    #[track_caller]
    fn json(&self, call: &str) -> Value {
        self.sconce(&format!("{call} --json")).json()
    }

    /// Whether `--device gpu` works. If not, the test is skipped by name, except in CI.
    fn has_gpu(&self) -> bool {
        let missing = self.sconce("run Hi -n 0 --device gpu").stderr.contains(skip::NO_ADAPTER);
        if missing {
            skip::skip(skip::NO_ADAPTER);
        }
        !missing
    }
}

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

fn finish(command: &mut Command, input: &[u8]) -> Outcome {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Outcome {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, status: i32, words: &[&str]) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(status), ""), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {}", self.stderr);
    }
}

/// The ids of ASCII text, with `|` for the end token.
fn ids(text: &str) -> Value {
    let id = |letter: char| match letter {
        ' ' => 94,
        '\n' => 95,
        '|' => END,
        _ => u32::from(letter) - u32::from('!'),
    };
    text.chars().map(id).collect()
}
