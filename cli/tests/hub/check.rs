//! A model that cannot run is refused before its weights are downloaded.

use std::fs;
use std::path::Path;

use crate::mock::{Fault, reply};
use crate::{User, fail, succeed};

const GGUF: &str = "m-F32.gguf";
const WEIGHTS: &str = "model.safetensors";
const REFUSED: &str = "org/model cannot run, so its weights were not downloaded";

fn fixture(path: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(path)).unwrap()
}

/// With so much after its tensors that a header is a small part of it.
fn with_gguf() -> User {
    let user = User::new(&[]);
    user.publish(GGUF, [fixture("models/llama2/model.gguf"), vec![1; 1 << 20]].concat());
    user
}

fn with_folder() -> User {
    let user = User::new(&[]);
    for name in ["config.json", WEIGHTS] {
        user.publish(name, fixture(&format!("models/llama2/folder/{name}")));
    }
    user.publish("tokenizer.json", fixture("ascii/tokenizer.json"));
    user
}

impl User {
    fn publish(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.hub.state().files.insert(name.into(), bytes.into());
    }

    /// Replaces the first `old` in a file on the hub.
    fn edit(&self, name: &str, old: &str, new: &str) {
        let mut state = self.hub.state();
        let bytes = state.files.get_mut(name).unwrap();
        let start = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        bytes.splice(start..start + old.len(), new.bytes());
    }

    /// What each request for weights asked for.
    fn ranges(&self) -> Vec<String> {
        let range = |head: &String| Some(head.split_once("range: bytes=")?.1.lines().next()?.to_owned());
        self.hub.requests("GET /cdn/").iter().map(|head| range(head).unwrap_or("all".into())).collect()
    }

    #[track_caller]
    fn assert_refuses(&self, call: &str, cause: &str) {
        let output = self.sconce(call).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && message.contains(REFUSED) && message.contains(cause),
            "{message}"
        );
        assert!(!message.contains("again") && !self.repository().exists(), "{message}");
    }
}

#[test]
fn a_config_is_judged_before_any_weights_are_asked_for() {
    let cases = [
        (r#""llama""#, r#""mamba""#, "`mamba` is not supported"),
        ("{", r#"{"quantization_config": {"quant_method": "awq"},"#, "quantized with AWQ"),
    ];
    for (old, new, cause) in cases {
        let user = with_folder();
        user.edit("config.json", old, new);
        user.assert_refuses("pull org/model", cause);
        assert_eq!(user.ranges(), [""; 0]);
    }
}

#[test]
fn tensors_are_judged_by_their_header() {
    let user = with_folder();
    user.edit(WEIGHTS, "layers.1.mlp.up_proj", "layers.1.mlp.xx_proj");
    user.assert_refuses("run org/model Hi", "model.layers.1.mlp.up_proj.weight is missing");
    assert_eq!(user.ranges(), ["0-65535"]);
}

#[test]
fn a_gguf_file_is_judged_by_its_header() {
    let cases = [
        ("llama", "mamba", "pull org/model", "`mamba` is not supported"),
        ("blk.1.ffn_up", "blk.1.ffn_xx", "bench -m org/model", "blk.1.ffn_up.weight is missing"),
        ("GGUF", "GGUX", "serve org/model --port 0", "not a GGUF file"),
        ("GGUF", "GGUF", "chat org/model", "no vocabulary"),
    ];
    for (old, new, call, cause) in cases {
        let user = with_gguf();
        user.edit(GGUF, old, new);
        user.assert_refuses(call, cause);
        assert!(user.ranges().iter().all(|range| ["0-65535", "65536-262143"].contains(&&**range)));
    }
}

#[test]
fn a_sound_model_is_fetched_once_and_runs() {
    for (user, ranges) in
        [(with_folder(), &["0-65535", "65536-"][..]), (with_gguf(), &["0-65535", "65536-262143", "262144-"])]
    {
        succeed(&mut user.sconce("run org/model --tokens 1,2 -n 1 --device cpu --json"));
        assert_eq!(user.ranges(), ranges);
    }
}

#[test]
fn every_family_passes() {
    let paths = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models");
    for model in paths(&models).filter(|model| model.is_dir()) {
        let user = User::new(&[]);
        for file in paths(&model.join("folder")) {
            user.publish(&name(&file), fs::read(&file).unwrap());
        }
        user.publish("tokenizer.json", fixture("ascii/tokenizer.json"));
        // Padded, as tiny files are not checked.
        for file in paths(&model).filter(|file| name(file).starts_with("model")) {
            let bytes = [fs::read(&file).unwrap(), vec![1; 1 << 16]].concat();
            user.publish(&name(&file).replace("model", "m-F32"), bytes);
        }
        user.pull("org/model");
        user.pull("org/model:F32");
    }
}

#[test]
fn a_header_arrives_past_faults_and_without_ranges() {
    let user = with_gguf();
    user.edit(GGUF, "llama", "mamba");
    let faults: [Fault; 2] = [|it| *it = reply(200, "", "<html>"), |reply| reply.cut_at = 99];
    user.hub.state().faults.extend(faults);
    user.hub.state().ignores_ranges = true;
    user.assert_refuses("pull org/model", "`mamba`");
    user.hub.state().faults.push_back(|it| *it = reply(403, "", ""));
    fail(&mut user.sconce("pull org/model"), &["cannot download", GGUF, "403"]);
}

#[test]
fn what_cannot_run_can_still_be_pulled_and_inspected() {
    for call in ["pull org/model --unchecked", "inspect org/model"] {
        let user = with_gguf();
        user.edit(GGUF, "llama", "mamba");
        assert!(!user.sconce(call).output().unwrap().stdout.is_empty());
        assert_eq!(user.ranges(), ["all"]);
    }
}

#[test]
fn an_adapter_beside_the_weights_is_never_left_behind() {
    let user = with_folder();
    user.publish("adapter_config.json", r#"{"peft_type": "LORA"}"#);
    let folder = succeed(&mut user.sconce("pull org/model --unchecked"));
    fs::remove_file(Path::new(&folder).join("adapter_config.json")).unwrap();
    fail(user.sconce("run org/model --tokens 1 -n 1").env("HF_HUB_OFFLINE", "1"), &["HF_HUB_OFFLINE"]);
}

#[test]
fn a_file_can_be_named_by_a_flag_or_a_variable() {
    let user = with_gguf();
    user.publish("m-Q4_K_M.gguf", "the usual choice, but no model");
    succeed(&mut user.sconce(&format!("inspect -hf org/model -hff {GGUF} --device cpu")));
    let variables = [("LLAMA_ARG_HF_REPO", "org/model:Q4_K_M"), ("LLAMA_ARG_HF_FILE", GGUF)];
    succeed(user.sconce("inspect --device cpu").envs(variables));
}
