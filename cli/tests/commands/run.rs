use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::{Folder, finish, ids};

#[test]
fn prints_the_answer_and_two_lines() {
    let folder = Folder::new();
    let call = "run Hi -n 12 --seed 5 --ignore-eos --device cpu";
    let streamed = folder.sconce(call);
    let whole = folder.json(call);
    assert_eq!(streamed.stdout.trim_end(), whole["text"].as_str().unwrap().trim_end());
    let [device, speeds] = streamed.stderr.lines().collect::<Vec<_>>()[..] else {
        panic!("{}", streamed.stderr)
    };
    assert!(device.contains("(llama, BF16) on cpu") && device.ends_with("seed 5"), "{device}");
    assert!(speeds.contains("prompt: 5 tokens") && speeds.contains("reply: 12 tokens"), "{speeds}");
    assert_eq!((&whole["finish_reason"], &whole["seed"]), (&json!("length"), &json!(5)));
    assert!(folder.sconce(&format!("{call} -v")).stderr.lines().count() > 2);
}

#[test]
fn every_way_to_give_a_prompt() {
    let folder = Folder::new();
    let prompt = |call: &str| folder.json(&format!("run -n 1 {call}"))["prompt_tokens"].clone();
    assert_eq!(prompt("Hi"), ids("uHi|>"));
    assert_eq!(prompt("-p Hi -sys Be"), ids("sBe|uHi|>"));
    assert_eq!(prompt("-p -Hi -no-cnv -fa on"), ids("-Hi"));
    assert_eq!(prompt("--tokens 5,6,7"), json!([5, 6, 7]));
    assert_eq!(prompt("<end>"), ids("u<end>|>"));
    assert_eq!(prompt("--raw <end>"), ids("|"));
    let utf16: Vec<u8> = "\u{feff}a\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [b"a\nb".as_slice(), b"\xef\xbb\xbfa\r\nb\r\n", &utf16] {
        folder.write("prompt.txt", bytes);
        assert_eq!(prompt("-f prompt.txt"), ids("ua\nb|>"));
        assert_eq!(
            finish(&mut folder.command("run -n 1 --json"), bytes).json()["prompt_tokens"],
            ids("ua\nb|>")
        );
    }
}

#[test]
fn a_fresh_seed_is_reported_and_repeats_the_run() {
    let folder = Folder::new();
    let run = |seed: &str| folder.json(&format!("run Hi -n 32 --temp 1.5 --ignore-eos{seed}"));
    let first = run("");
    let second = run(" --seed -1");
    assert_ne!(first["tokens"], second["tokens"]);
    assert!(first["seed"].as_u64().unwrap() < 1 << 53);
    assert_eq!(run(&format!(" --seed {}", first["seed"]))["tokens"], first["tokens"]);
}

#[test]
fn every_sampling_option_takes_effect() {
    let folder = Folder::new();
    let tokens = |options: &str| {
        folder.json(&format!("run Hi -n 40 --ignore-eos --seed 1 {options}"))["tokens"].clone()
    };
    let greedy = tokens("--temp 0");
    assert_ne!(tokens("--temp 2"), greedy);
    assert_ne!(tokens("--temp 0 --repeat-penalty 5"), greedy);
    for options in [
        "--temp 2 --top-k 1",
        "--temp 2 --top-p 0",
        "--temp 2 --min-p 1",
        "--temp 0 --repeat-penalty 5 --repeat-last-n 0",
    ] {
        assert_eq!(tokens(options), greedy, "{options}");
    }
    folder.write("generation_config.json", r#"{"top_k": 1}"#);
    assert_eq!(tokens("--temp 2"), greedy);
}

#[test]
fn stop_strings_and_end_tokens_end_the_reply() {
    let folder = Folder::new();
    let call = "run Hi -n 30 --temp 0";
    let whole = folder.json(&format!("{call} --ignore-eos"));
    let text = whole["text"].as_str().unwrap();
    let stop = text[5..].split_whitespace().find(|word| word.len() > 2).map(|word| &word[..3]).unwrap();
    let stopped = folder.json(&format!("{call} --ignore-eos --stop {stop}"));
    assert_eq!(
        (&stopped["text"], &stopped["finish_reason"]),
        (&json!(text[..text.find(stop).unwrap()]), &json!("stop"))
    );

    folder.write("generation_config.json", json!({ "eos_token_id": [whole["tokens"][0]] }).to_string());
    let ended = folder.json(call);
    assert_eq!(
        (&ended["text"], &ended["tokens"], &ended["finish_reason"]),
        (&json!(""), &json!([whole["tokens"][0]]), &json!("stop"))
    );
}

#[test]
fn a_full_context_is_announced() {
    let outcome = Folder::new().sconce("run Hi -c 9 --ignore-eos --json");
    assert_eq!(outcome.json()["tokens"].as_array().unwrap().len(), 4);
    assert!(outcome.stderr.contains("context of 9 tokens is full"), "{}", outcome.stderr);
}

#[test]
fn bad_calls_name_the_cause_and_the_remedy() {
    let folder = Folder::new();
    folder.write("broken.txt", b"a\xe6\xad");
    folder.sconce("run Hello -c 6").assert_refused(1, &["8 tokens", "context of 6", "-c"]);
    folder.sconce("run -f broken.txt").assert_refused(1, &["broken.txt", "offset 1"]);
    folder.sconce("run -f absent.txt").assert_refused(1, &["absent.txt"]);
    folder.sconce("run").assert_refused(2, &["empty"]);
    folder.sconce("run Hi --temp -1").assert_refused(2, &["temperature", "0 or more"]);
    folder.sconce("run Hi --device tpu").assert_refused(2, &["tpu", "gpu:N"]);
    folder.sconce("run Hi --quant Q9").assert_refused(2, &["Q9", "Q8_0"]);
    folder.sconce("run --tokens 1,163").assert_refused(2, &["token 163", "below 163"]);
    folder.sconce("run --tokens 1,x").assert_refused(2, &["`x`", "1,2,3"]);
}

#[cfg(target_os = "linux")]
#[test]
fn without_an_adapter_gpu_is_refused_and_auto_runs() {
    let folder = Folder::new();
    let without_drivers = |call| {
        finish(
            folder.command(call).env("VK_DRIVER_FILES", "absent.json").env("VK_ICD_FILENAMES", "absent.json"),
            b"",
        )
    };
    without_drivers("run Hi --device gpu").assert_refused(1, &["no GPU adapter", "--device cpu"]);
    assert!(without_drivers("run Hi -n 1 --json").json()["device"].as_str().unwrap().starts_with("cpu"));
}

#[cfg(target_os = "linux")]
#[test]
fn too_little_memory_is_an_error() {
    let folder = Folder::new();
    folder
        .sconce("bench --device cpu -c 16000000 --parallel 1000")
        .assert_refused(1, &["not enough memory", "KV cache", "(-c, --quant)"]);

    let mut limited = std::process::Command::new("sh");
    limited.args([
        "-c",
        r#"ulimit -v 2000000; exec "$0" run Hi -m . --device cpu -t 1 -c 8000000"#,
        env!("CARGO_BIN_EXE_sconce"),
    ]);
    let output = limited.current_dir(&folder.0).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("not enough memory"));
}

/// Starts a reply that would take minutes, through `launcher`, and reads its first byte.
fn endless(folder: &Folder, launcher: &[&str]) -> std::process::Child {
    let config = std::fs::read_to_string(folder.0.path().join("config.json")).unwrap();
    folder.write("config.json", config.replace("256", "1000000"));
    let call = "run Hi -m . -c 1000000 --ignore-eos --device cpu -t 1".split(' ');
    let mut words = launcher.iter().copied().chain([env!("CARGO_BIN_EXE_sconce")]).chain(call);
    let mut command = std::process::Command::new(words.next().unwrap());
    command.args(words).current_dir(&folder.0).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut child = endless(&Folder::new(), &[]);
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).lines().count()), (Some(0), 1));
}

#[cfg(target_os = "linux")]
#[test]
fn an_interrupt_ends_it_quietly() {
    use std::os::unix::process::ExitStatusExt;

    // A test runner that was started in the background hands down an ignored SIGINT.
    let child = endless(&Folder::new(), &["env", "--default-signal=INT"]);
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.signal(), String::from_utf8_lossy(&output.stderr).lines().count()),
        (Some(2), 1)
    );
}
