//! Models by name: folders, Ollama's store, LM Studio's folder and the config file, in each command that takes them.

#[path = "../../server/src/tests/client.rs"]
#[allow(dead_code)]
mod client;
#[path = "../../server/src/tests/tiny.rs"]
#[allow(dead_code)]
mod tiny;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};

use client::{Client, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

const CONFIG: &str = r#"
models-dirs = ["shelf"]

[models.terse]
model = "plain"
max_tokens = 2
system = "Be terse."
ctx-size = 64
"#;

/// A home folder with the tiny model in every place.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        tiny::files().iter().for_each(|(name, bytes)| home.write(&format!("shelf/unpacked/{name}"), bytes));
        home.succeed("quantize shelf/unpacked shelf/plain.gguf F16");
        let gguf = fs::read(home.0.path().join("shelf/plain.gguf")).unwrap();
        home.write("shelf/mmproj-plain.gguf", &gguf);
        home.write(".lmstudio/models/maker/lamp-GGUF/lamp-Q8_0.gguf", &gguf);
        let layers = [
            ("model", &gguf[..]),
            ("system", b"Be warm."),
            ("params", br#"{"num_predict": 3, "num_ctx": 8}"#),
        ];
        home.write_for_ollama("torch/latest", &layers);
        home.write_for_ollama("torch/tuned", &[("model", &gguf), ("messages", b"[]")]);
        home.write("config.toml", CONFIG);
        home
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn write_for_ollama(&self, name: &str, layers: &[(&str, &[u8])]) {
        let layer = |(kind, bytes): &(&str, &[u8])| {
            let hash = format!("{:064x}", bytes.len());
            self.write(&format!("store/blobs/sha256-{hash}"), bytes);
            json!({ "mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{hash}") })
        };
        let manifest = json!({ "layers": Value::from_iter(layers.iter().map(layer)) });
        self.write(&format!("store/manifests/registry.ollama.ai/library/{name}"), manifest.to_string());
    }

    /// `call` is split at spaces.
    fn command(&self, call: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
        command.current_dir(&self.0).args(call.split(' ')).stdin(Stdio::null());
        command.envs(["HOME", "USERPROFILE"].map(|name| (name, self.0.path())));
        command.envs([("OLLAMA_MODELS", "store"), ("HF_HUB_CACHE", "cache"), ("HF_HUB_OFFLINE", "1")]);
        command.env_remove("XDG_CONFIG_HOME").env_remove("SCONCE_API_KEY").env_remove("LLAMA_API_KEY");
        command
    }

    #[track_caller]
    fn succeed(&self, call: &str) -> String {
        let Output { status, stdout, stderr } = self.command(call).output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, call: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("{call} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, call: &str, words: &[&str]) {
        let Output { status, stderr, .. } = self.command(call).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(!status.success() && words.iter().all(|word| stderr.contains(word)), "{words:?} in {stderr}");
    }
}

fn texts(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().into()).collect()
}

const NAMES: [&str; 6] =
    ["terse", "plain", "unpacked", "torch:latest", "torch:tuned", "maker/lamp-GGUF:Q8_0"];

#[test]
fn every_place_is_listed_and_its_names_run_with_their_options() {
    let home = Home::new();
    let listed = home.json("list --config config.toml");
    assert_eq!(texts(&listed, "name"), NAMES);
    assert_eq!(texts(&listed, "source"), ["config", "folder", "folder", "ollama", "ollama", "lm-studio"]);

    let lengths = |call: &str| {
        let reply = home.json(&format!("run {call} Hi --config config.toml --device cpu --ignore-eos"));
        ["prompt_tokens", "tokens"].map(|key| reply[key].as_array().unwrap().len())
    };
    let [bare, _] = lengths("maker/lamp-GGUF -n 1");
    assert_eq!(lengths("unpacked -n 1"), [bare, 1]);
    assert_eq!(lengths("torch"), [bare + "system:Be warm.|".len(), 3]);
    assert_eq!(lengths("terse"), [bare + "system:Be terse.|".len(), 2]);
    assert_eq!(lengths("terse -n 5 -sys S"), [bare + "system:S|".len(), 5]);
    assert_eq!(lengths("terse --raw"), [2, 2]);
    home.assert_fails("run torch:tuned Hi", &["torch:tuned", "messages of its own"]);
    assert_eq!(home.json("show torch")["capabilities"], json!(["completion", "chat", "tools", "thinking"]));
}

#[test]
fn a_config_file_is_read_as_editors_save_it_and_its_mistakes_are_named() {
    let home = Home::new();
    home.write("config.toml", format!("\u{FEFF}{}", CONFIG.replace('\n', "\r\n")));
    assert_eq!(home.json("show terse --config config.toml")["options"][0], "--ctx-size=64");
    for (text, words) in [
        ("[models.a]\ntemprature = 1", &["config.toml", "[models.\"a\"]", "--temprature"][..]),
        ("[models.a]\ntemp = \"warm\"", &["warm", "--temp"]),
        ("[models.a]\nn-cpu-moe = \"all\"", &["--n-cpu-moe", "number of layers"]),
        ("[models.a]\nport = 1", &["--port"]),
        ("[model.a]", &["unknown field `model`"]),
        ("[models.a\n", &["line 1"]),
    ] {
        home.write("config.toml", text);
        home.assert_fails("list --config config.toml", words);
        home.assert_fails("run a Hi --config config.toml", words);
    }
}

#[test]
fn a_chat_changes_its_model_and_its_options() {
    let home = Home::new();
    let mut command = home.command("chat terse --config config.toml --device cpu --ignore-eos");
    let mut chat =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let lines =
        "Hi\n/model torch\nHi\n/set parameter num_predict 1\n/set port 1\n/model nothing\nHi\n/bye\nHi\n";
    chat.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    let log = String::from_utf8(chat.wait_with_output().unwrap().stderr).unwrap();
    let lengths: Vec<_> = log.split("reply: ").skip(1).map(|rest| &rest[..1]).collect();
    assert_eq!(lengths, ["2", "3", "1"], "{log}");
    assert!(log.contains("context 64") && log.contains("2 of the messages and commands failed"), "{log}");
}

struct Serving(Child);

impl Drop for Serving {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn one_server_offers_them_all_and_logs_each_request() {
    let home = Home::new();
    let call = "serve --config config.toml --device cpu --port 0 --log-file log --log-format json";
    let mut serving = Serving(home.command(call).stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(serving.0.stderr.take().unwrap()).lines();
    let address =
        |line: Value| Some(line["message"].as_str()?.strip_prefix("listening on http://")?.to_owned());
    let address = log.find_map(|line| address(serde_json::from_str(&line.unwrap()).unwrap())).unwrap();
    let port = address.rsplit(':').next().unwrap().to_owned();
    let client = Client { address };

    assert_eq!(texts(&client.get("/api/tags").json()["models"], "name"), NAMES);
    let ask = |model: &str| {
        let messages = json!([{ "role": "user", "content": "a secret" }]);
        client.post(
            "/v1/chat/completions",
            &json!({ "model": model, "messages": messages, "ignore_eos": true }),
        )
    };
    assert_eq!(
        ["terse", "torch"].map(|model| ask(model).json()["usage"]["completion_tokens"].take()),
        [2, 3]
    );
    ask("owner/unknown").refusal(404, &["nearest"]);
    assert_eq!(client.post("/api/pull", &json!({ "model": "llama3.2" })).status, 400);

    let loaded = home.json(&format!("ps --port {port}"));
    assert_eq!(
        (texts(&loaded, "name"), &loaded[0]["context_length"]),
        (vec!["terse".into(), "torch:latest".into()], &json!(64))
    );
    home.succeed(&format!("stop terse --port {port}"));
    assert!(home.succeed(&format!("ps --port {port}")).starts_with("torch:latest"));
    home.assert_fails(&format!("stop tersee --port {port}"), &["not found", "`terse`"]);

    let read = || fs::read_to_string(home.0.path().join("log")).unwrap();
    wait_until(|| read().matches("model_not_found").count() == 2);
    let lines: Vec<Value> = read().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["model"] == "terse").unwrap();
    let found = ["route", "status", "generated_tokens"].map(|key| line[key].clone());
    assert_eq!(json!(found), json!(["/v1/chat/completions", 200, 2]));
    assert!(line["timestamp"].is_string() && line["duration_ms"].is_u64() && !read().contains("secret"));
    assert!(read().contains("with a context of 64 tokens"));
}
