//! Workers, engines and servers as real processes, on loopback.
#![cfg(feature = "cluster")]

#[path = "../../../server/src/tests/client.rs"]
#[allow(dead_code, reason = "the server's tests use all of it")]
mod client;
mod running;
mod serving;
#[path = "../../../tests/common/skip.rs"]
mod skip;
#[path = "../../../server/src/tests/tiny.rs"]
#[allow(dead_code, reason = "the server's tests use all of it")]
mod tiny;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

const KEY: &str = "SCONCE_CLUSTER_KEY";

/// `call` is split at spaces.
fn sconce(call: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models"));
    command.args(call.split_whitespace()).env_remove(KEY).stdin(Stdio::null());
    command
}

/// A worker or a server. Dropping it kills it.
struct Listener {
    process: Child,
    address: String,
}

impl Listener {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok)
            .inspect(|line| eprintln!("{line}"));
        let address = log.find_map(|line| {
            Some(line.strip_prefix("listening on ")?.split(' ').next()?.replace("http://", ""))
        });
        std::thread::spawn(|| log.count());
        Self { process, address: address.expect("it listens") }
    }

    #[cfg(unix)]
    fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.process.id())])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The workers' cache.
struct Cache(TempDir);

impl Cache {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// On a busy test machine, a software adapter's compiler can pass for a hung device.
    fn worker_command(&self, options: &str) -> Command {
        let mut command = sconce(&format!("worker -t 1 --patience 120 {options}"));
        command.arg("--cache").arg(self.0.path());
        command
    }

    fn worker(&self, options: &str) -> Listener {
        Listener::start(&mut self.worker_command(&format!("--port 0 {options}")))
    }

    /// Each file, with its size.
    fn files(&self) -> Vec<(PathBuf, u64)> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let mut files: Vec<_> =
            entries.map(|entry| (entry.path(), entry.metadata().unwrap().len())).collect();
        files.sort();
        files
    }
}

fn rpc<'a>(workers: impl IntoIterator<Item = &'a Listener>) -> String {
    format!("--rpc {}", workers.into_iter().map(|worker| &*worker.address).collect::<Vec<_>>().join(","))
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(command: &mut Command, status: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && log.lines().count() == 1, "{:?}: {log}", output.status);
    assert!(words.iter().all(|word| log.contains(word)), "{words:?} in {log}");
}
