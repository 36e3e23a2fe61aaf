//! Whatever a user says reaches the command: on a pipe, as an argument or in the environment.

use std::io::{BufRead, BufReader};

use super::*;

const RUN: &str = "run -n 1 --device cpu --json";

/// Starts it with a pipe that stays open, and gives the first line of standard error.
fn beside_an_idle_pipe(folder: &Folder, call: &str) -> (std::process::Child, String) {
    let mut child = folder.command(&format!("{RUN} {call}")).spawn().unwrap();
    let mut note = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut note).unwrap();
    (child, note)
}

fn prompt_of(child: std::process::Child) -> Value {
    serde_json::from_slice::<Value>(&child.wait_with_output().unwrap().stdout).unwrap()["prompt_tokens"]
        .clone()
}

#[test]
fn a_pipe_a_file_and_a_prompt_are_joined() {
    let folder = Folder::new();
    folder.write("file.txt", "\u{FEFF}file\r\n");
    for (call, piped, expected) in [
        ("Sum", "pipe\n", "upipe\n\nSum|>"),
        ("Sum", "", "uSum|>"),
        ("-f file.txt Sum", "", "ufile\n\nSum|>"),
        ("-f file.txt -p Sum", "", "ufile\n\nSum|>"),
        ("-f file.txt", "pipe", "upipe\n\nfile|>"),
        ("-f file.txt Sum", "pipe", "upipe\n\nfile\n\nSum|>"),
        ("-f - -p Sum", "pipe", "upipe\n\nSum|>"),
        ("-", "pipe", "upipe|>"),
        ("-sysf file.txt Sum", "", "sfile|uSum|>"),
    ] {
        let outcome = finish(&mut folder.command(&format!("{RUN} {call}")), piped.as_bytes());
        assert_eq!(outcome.json()["prompt_tokens"], ids(expected), "{call}");
    }
    finish(&mut folder.command("tokenize one"), b"two").assert_refused(2, &["two texts"]);
}

#[test]
fn a_slow_pipe_is_waited_for() {
    let folder = Folder::new();
    let (mut child, note) = beside_an_idle_pipe(&folder, "Sum");
    assert!(note.contains("waiting for standard input") && note.contains("-p"), "{note}");
    child.stdin.take().unwrap().write_all(b"late").unwrap();
    assert_eq!(prompt_of(child), ids("ulate\n\nSum|>"));
}

#[test]
fn an_idle_pipe_holds_up_neither_p_nor_a_file() {
    let folder = Folder::new();
    folder.write("file.txt", "Hi");
    for (call, is_noted) in [("-p Hi", false), ("-f file.txt", true)] {
        let (mut child, note) = beside_an_idle_pipe(&folder, call);
        let _open = child.stdin.take();
        assert_eq!((note.contains("is silent"), prompt_of(child)), (is_noted, ids("uHi|>")), "{note}");
    }
}

#[test]
fn the_model_may_come_first() {
    let folder = Folder::new();
    let run = |call: &str, piped: &[u8]| {
        let mut command = folder.bare_command(&format!("{RUN} {call}"));
        finish(command.env("HF_HUB_OFFLINE", "1").env("HF_HOME", folder.0.path()), piped)
    };
    for (call, piped) in [(". Hi", ""), (". -p Hi", ""), (".", "Hi")] {
        assert_eq!(run(call, piped.as_bytes()).json()["prompt_tokens"], ids("uHi|>"), "{call}");
    }
    assert_eq!(run(". --tokens 5", b"").json()["prompt_tokens"], json!([5]));
    for call in [". -p llama3.2", ". llama3.2", "llama3.2 -m ."] {
        assert_eq!(run(call, b"").json()["prompt_tokens"], ids("ullama3.2|>"), "{call}");
    }
    for word in ["typo.gguf", "llama3.2", "owner/name"] {
        run(word, b"").assert_refused(1, &[word, "with -p"]);
    }
    run("Why not", b"").assert_refused(1, &["Why: no such file", "quotes"]);
    run(". Why not", b"").assert_refused(2, &["quotes"]);
    assert!(folder.bare("chat . --device cpu").stderr.contains("(llama, BF16) on cpu"));
    folder.sconce("chat other.gguf").assert_refused(2, &["--model"]);
}

#[test]
fn variables_act_as_their_flags_unless_those_are_given() {
    let folder = Folder::new();
    let run = |call: &str, model: &str, count: &str| {
        let mut command = folder.bare_command(&format!("run {call} --ignore-eos --device cpu --json"));
        finish(command.env("LLAMA_ARG_MODEL", model).env("LLAMA_ARG_N_PREDICT", count), b"")
    };
    let length = |outcome: Outcome| outcome.json()["tokens"].as_array().unwrap().len();
    assert_eq!(length(run("Hi", ".", "3")), 3);
    assert_eq!(length(run(". Hi -n 2", "absent.gguf", "3")), 2);
    run("Hi", ".", "many").assert_refused(2, &["many", "LLAMA_ARG_N_PREDICT"]);
}

#[test]
fn a_foreign_flag_is_refused_by_its_own_name() {
    Folder::new().sconce("run Hi -ncffn 4").assert_refused(2, &["`-ncffn`", "--n-cpu-moe"]);
}
