//! Control characters reach a pipe as they are, and a terminal as text.
#![cfg(unix)]

use super::*;

/// Sets a window's title.
const SEQUENCE: &str = "\x1B]0;T\x07";

#[test]
fn only_a_pipe_gets_them_raw() {
    let folder = Folder::new();
    // In the byte-level alphabet, these two letters are ESC and BEL. Each is a token, so the stream cuts the sequence.
    let tokenizer = fs::read_to_string(folder.0.path().join("tokenizer.json")).unwrap();
    folder.write("tokenizer.json", tokenizer.replace("\"Y\"", "\"ě\"").replace("\"Z\"", "\"ć\""));
    folder.write("error.jinja", format!("{{{{ raise_exception('{SEQUENCE}') }}}}"));
    folder
        .write("request.json", json!({ "messages": [{ "role": "user", "content": SEQUENCE }] }).to_string());
    for call in [
        r"run -p Hi --device cpu --regex \x1b\]0;T\x07",
        "run -p Hi --chat-template-file error.jinja",
        "template request.json",
    ] {
        let piped = folder.sconce(call);
        assert!((piped.stdout + &piped.stderr).contains(SEQUENCE), "{call}");

        let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
        command.current_dir(&folder.0).args(call.split(' ')).args(["-m", "."]);
        let shown = rexpect::session::spawn_command(command, Some(120_000)).unwrap().exp_eof().unwrap();
        assert!(shown.contains(r"\u001b]0;T\u0007") && !shown.contains('\x1B'), "{shown:?}");
    }
}
