//! `sconce serve`, through the real binary, on a tiny model. The routes' own tests are in the server's crate.

#[path = "../../server/src/tests/client.rs"]
mod client;
#[path = "../../server/src/tests/tiny.rs"]
mod tiny;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStderr, Command, Stdio};

use client::{Client, joined, wait_until, with};
use serde_json::{Value, json};
use tempfile::TempDir;

const CHAT: &str = "/v1/chat/completions";

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("tiny")).unwrap();
    for (name, bytes) in tiny::files() {
        fs::write(folder.path().join("tiny").join(name), bytes).unwrap();
    }
    folder
}

/// `call` is split at spaces.
fn sconce(folder: &TempDir, call: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
    command.current_dir(folder).args(call.split(' ')).args(["-m", "tiny", "--device", "cpu", "-t", "1"]);
    command.env_remove("SCONCE_API_KEY").env_remove("LLAMA_API_KEY").stdin(Stdio::null());
    command
}

struct Serving {
    client: Client,
    process: Child,
    stderr: BufReader<ChildStderr>,
    log: String,
}

impl Serving {
    fn start(command: &mut Command) -> Self {
        let mut process = command.args(["--port", "0"]).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(process.stderr.take().unwrap());
        let mut serving =
            Self { client: Client { address: String::new() }, process, stderr, log: String::new() };
        while !serving.log.contains("listening on") {
            assert!(serving.stderr.read_line(&mut serving.log).unwrap() > 0, "{}", serving.log);
        }
        serving.client.address = serving.log.rsplit("http://").next().unwrap().trim().into();
        wait_until(|| serving.client.get("/health").status == 200);
        serving
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn saying(text: &str) -> Value {
    json!({ "messages": [{ "role": "user", "content": text }] })
}

#[test]
fn run_and_the_server_give_the_same_bytes() {
    let folder = folder();
    let sampling = "--temp 1.3 --top-k 20 --repeat-penalty 1.2 -n 40";
    let serving = Serving::start(&mut sconce(&folder, &format!("serve {sampling}")));
    let mut longest = 0;
    for seed in 1..=3 {
        let printed =
            sconce(&folder, &format!("run Hello --json --seed {seed} {sampling}")).output().unwrap();
        let printed: Value = serde_json::from_slice(&printed.stdout).unwrap();
        let text = printed["text"].as_str().unwrap();
        longest = longest.max(text.len());

        let body = with(saying("Hello"), json!({ "seed": seed }));
        assert_eq!(serving.client.post(CHAT, &body).json()["choices"][0]["message"]["content"], text);
        let chunks = serving.client.post(CHAT, &with(body, json!({ "stream": true }))).events();
        assert_eq!(joined(&chunks, "/choices/0/delta/content"), text);
        let raw = json!({ "prompt": printed["prompt_tokens"], "seed": seed, "return_tokens": true });
        assert_eq!(serving.client.post("/completion", &raw).json()["tokens"], printed["tokens"]);
    }
    assert!(longest > 10);
}

#[test]
fn llama_servers_flags_work_or_get_a_note() {
    let folder = folder();
    let call = "serve -np 2 -c 96 -a mine --jinja --embeddings --metrics --pooling last -to 5 -fa on";
    let serving = Serving::start(&mut sconce(&folder, call));
    assert!(serving.client.address.starts_with("127.0.0.1:"));
    assert_eq!(serving.log.matches("has no effect on `serve`").count(), 4, "{}", serving.log);
    let props = serving.client.get("/props").json();
    assert_eq!([&props["total_slots"], &props["default_generation_settings"]["n_ctx"]], [2, 96]);
    assert_eq!(props["model_alias"], "mine");
    assert_eq!(serving.client.post("/v1/embeddings", &json!({ "input": "Hi" })).json()["model"], "mine");
}

#[test]
fn keys_come_from_a_flag_a_file_or_the_environment() {
    let folder = folder();
    fs::write(folder.path().join("keys"), "\u{FEFF}secret\r\n\n#comment\r\nother\r\n").unwrap();
    for (call, variable) in [
        ("serve --api-key other,secret", "UNUSED"),
        ("serve --api-key-file keys", "UNUSED"),
        ("serve", "SCONCE_API_KEY"),
        ("serve", "LLAMA_API_KEY"),
    ] {
        let serving = Serving::start(sconce(&folder, call).env(variable, "secret"));
        serving.client.get("/v1/models").refusal(401, &["API key"]);
        serving.client.send("GET", "/v1/models", &[("x-api-key", "#comment")], "").refusal(401, &["API key"]);
        let models = serving.client.send("GET", "/v1/models", &[("x-api-key", "secret")], "").json();
        assert_eq!(models["data"][0]["id"], "tiny");
    }
}

#[test]
fn the_model_may_come_first_and_options_from_variables() {
    let folder = folder();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
    command.current_dir(&folder).args(["serve", "tiny"]);
    let variables = [("MODEL", "absent"), ("DEVICE", "cpu"), ("CTX_SIZE", "96"), ("N_PARALLEL", "2")];
    let serving = Serving::start(command.envs(variables.map(|(name, it)| (format!("LLAMA_ARG_{name}"), it))));
    let props = serving.client.get("/props").json();
    assert_eq!([&props["total_slots"], &props["default_generation_settings"]["n_ctx"]], [2, 96]);
    assert_eq!(props["model_alias"], "tiny");
}

#[test]
fn wrong_calls_end_at_once() {
    let folder = folder();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (call, status, word) in [
        ("serve --port 0 -np 0", 2, "-np"),
        ("serve --port 0 --top-p 3", 2, "0 to 1"),
        ("serve --port 0 --api-key=", 2, "empty"),
        ("serve --port 0 --cors tiny", 2, "not an origin"),
        (&format!("serve --port {}", taken.local_addr().unwrap().port()), 1, "--port"),
    ] {
        let output = sconce(&folder, call).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && message.contains(word), "{call}: {message}");
    }
}

#[cfg(unix)]
#[test]
fn sigterm_stops_it_cleanly_and_no_prompt_was_logged() {
    let folder = folder();
    let mut serving = Serving::start(&mut sconce(&folder, "serve -vv"));
    let biased = json!({ "logit_bias": [[tiny::id("ok"), 100]], "max_tokens": 3 });
    let reply = serving.client.post(CHAT, &with(saying("confidential"), biased)).json();
    assert_eq!(reply["choices"][0]["message"]["content"], "okokok");
    serving
        .client
        .post(CHAT, &with(saying("x"), json!({ "top_k": "confidential" })))
        .refusal(400, &["confidential"]);

    assert!(Command::new("kill").arg(serving.process.id().to_string()).status().unwrap().success());
    let mut log = String::new();
    std::io::Read::read_to_string(&mut serving.stderr, &mut log).unwrap();
    assert_eq!(serving.process.wait().unwrap().code(), Some(0), "{log}");
    assert!(
        log.contains(r#"route="/v1/chat/completions" model="tiny" status=200"#) && log.contains("stopping"),
        "{log}"
    );
    assert!(!log.contains("confidential") && !log.contains("okokok"), "{log}");
}

#[test]
fn hosts_aliases_and_tags_may_be_lists() {
    let folder = folder();
    // Only Linux has the whole of 127/8 by default.
    let hosts = if cfg!(target_os = "linux") { "127.0.0.1,127.0.0.2" } else { "127.0.0.1" };
    let serving =
        Serving::start(&mut sconce(&folder, &format!("serve --host {hosts} -a mine,coder --tags fim,small")));
    let (_, port) = serving.client.address.split_once(':').unwrap();
    for host in hosts.split(',') {
        let model = Client { address: format!("{host}:{port}") }.get("/models").json()["data"][0].take();
        assert_eq!(model["id"], "coder");
        assert_eq!(
            [&model["aliases"], &model["tags"]],
            [&json!(["coder", "mine"]), &json!(["fim", "small"])]
        );
    }
}
