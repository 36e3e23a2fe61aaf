//! `pull`, `list` and `rm` against a mock hub.

mod cache;
mod check;
mod mock;
mod pull;

use std::path::PathBuf;
use std::process::Command;

use mock::MockHub;
use tempfile::TempDir;

const FOLDER: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// A user with an empty cache.
struct User {
    hub: MockHub,
    home: TempDir,
}

impl User {
    fn new(files_on_hub: &[&str]) -> Self {
        Self { hub: MockHub::start(files_on_hub), home: tempfile::tempdir().unwrap() }
    }

    fn sconce(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
        // Windows has no sockets without SYSTEMROOT.
        command.env_clear().envs(std::env::var_os("SYSTEMROOT").map(|root| ("SYSTEMROOT", root)));
        command.args(line.split(' ')).env("HF_HOME", self.home.path()).env("HF_ENDPOINT", &self.hub.url);
        command
    }

    #[track_caller]
    fn pull(&self, model: &str) -> PathBuf {
        succeed(&mut self.sconce(&format!("pull {model}"))).into()
    }

    fn repository(&self) -> PathBuf {
        self.home.path().join("hub/models--org--model")
    }

    fn blobs(&self) -> Vec<PathBuf> {
        std::fs::read_dir(self.repository().join("blobs")).unwrap().map(|it| it.unwrap().path()).collect()
    }
}

/// Standard output.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

#[track_caller]
fn fail(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let message = stderr.lines().last().unwrap_or_default();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{stderr}");
    assert!(message.starts_with("error: ") && words.iter().all(|word| message.contains(word)), "{stderr}");
}

#[test]
fn a_wrong_call_exits_with_2() {
    let user = User::new(&[]);
    for line in ["fetch", "pull", "pull model", "rm ../..", "rm org/a--b", "pull org/model:", "list --what"] {
        assert_eq!(user.sconce(line).output().unwrap().status.code(), Some(2), "{line}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = User::new(&[]).sconce("list --json").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn notes_stay_out_of_the_result() {
    let output = User::new(&[]).sconce("list -ngl 99 --json").output().unwrap();
    assert_eq!(output.stdout, b"[]\n");
    assert_eq!(output.stderr, b"note: `-ngl` has no effect on `list`; ignored\n");
}
