use super::*;

#[test]
fn completions_know_commands_and_their_options() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = folder.bare(&format!("completions {shell}")).stdout;
        assert!(script.contains("quantize") && script.contains("gpu-layers"), "{shell}");
    }
    folder.bare("completions csh").assert_refused(2, &["csh", "bash"]);
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_an_option() {
    let script = Folder::new().bare("completions bash").stdout;
    let typed =
        "COMP_WORDS=(sconce run --logp) COMP_CWORD=2; _sconce sconce --logp run; echo ${COMPREPLY[@]}";
    let mut bash = Command::new("bash");
    let outcome =
        finish(bash.stdin(Stdio::piped()).stdout(Stdio::piped()), format!("{script}\n{typed}").as_bytes());
    assert_eq!(outcome.stdout, "--logprobs\n");
}

#[test]
fn there_is_a_manual_page_for_each_command() {
    let folder = Folder::new();
    let page = folder.bare("man").stdout;
    assert!(page.contains(".TH sconce 1") && page.contains("sconce\\-serve(1)"), "{page}");
    assert_eq!(folder.bare("man pages").status, Some(0));
    assert!(fs::read_to_string(folder.0.path().join("pages/sconce-run.1")).unwrap().contains("logprobs"));
    folder.bare("man config.json").assert_refused(1, &["config.json", "writable"]);
}
