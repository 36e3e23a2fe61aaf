//! `quantize`, `imatrix` and `perplexity`.

use super::*;

impl Folder {
    fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = fs::read_dir(&self.0)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

#[test]
fn a_converted_folder_chats_as_the_folder_does() {
    let folder = Folder::new();
    folder.write("generation_config.json", r#"{"temperature": 2, "top_k": 7, "repetition_penalty": 1.5}"#);
    folder.bare("quantize . out.gguf f32 2 --json").json();
    let [converted, original] = ["out.gguf", "."]
        .map(|model| folder.bare(&format!("run Hi -n 12 --seed 3 --device cpu --json -m {model}")).json());
    assert_eq!(converted["prompt_tokens"], ids("uHi|>"));
    assert_eq!(converted["tokens"], original["tokens"]);
}

#[test]
fn the_summary_is_short_and_warns_once() {
    let folder = Folder::new();
    let Outcome { status, stdout, stderr } = folder.bare("quantize . out.gguf Q4_K");
    assert_eq!((status, stderr.lines().count()), (Some(0), 1), "{stderr}");
    assert!(stderr.starts_with("warning: 14 tensors fell back"), "{stderr}");
    assert!(
        stdout.lines().count() <= 12 && stdout.contains("bits per weight") && !stdout.contains("blk."),
        "{stdout}"
    );

    let before = folder.names();
    let size = fs::metadata(folder.0.path().join("out.gguf")).unwrap().len();
    for call in
        ["quantize --dry-run . Q4_K", "quantize --dry-run . Q4_K 3", "quantize . other.gguf q4_k_m --dry-run"]
    {
        assert_eq!(folder.bare(&format!("{call} --json")).json()["bytes"], size);
    }
    assert!(folder.bare("quantize --dry-run -v . Q4_K").stdout.contains("blk.1.attn_v.weight"));
    assert_eq!(folder.names(), before);
    assert!((39_000..=40_000).contains(
        &folder.bare("quantize . small.gguf --size 40kB 2 --json").json()["bytes"].as_u64().unwrap()
    ));
}

#[test]
fn wrong_calls_name_their_remedy() {
    let folder = Folder::new();
    let cases = [
        (". out.gguf Q9", "Q4_K_M"),
        (". out.gguf", "--size"),
        (". Q4_0", "IN OUT TYPE"),
        (". out.gguf --size much", "7.5GB"),
        (". out.gguf --size 1kB", "cannot be made smaller"),
        (". out.gguf Q4_0 --tensor-type attn_v", "PATTERN=TYPE"),
        (". out.gguf Q4_0 --output-tensor-type iq1_s", "Q6_K"),
        (". config.json Q4_0", "same file"),
        (". . Q4_0", "Choose another name"),
    ];
    for (call, words) in cases {
        folder.bare(&format!("quantize {call}")).assert_refused(2, &[words]);
    }
}

#[cfg(unix)]
#[test]
fn a_full_disk_leaves_the_older_file() {
    let folder = Folder::new();
    folder.write("out.gguf", "older");
    let before = folder.names();
    let mut shell = Command::new("sh");
    shell.current_dir(&folder.0).args([
        "-c",
        "ulimit -f 16; exec \"$0\" quantize . out.gguf F32",
        env!("CARGO_BIN_EXE_sconce"),
    ]);
    finish(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), b"")
        .assert_refused(1, &["out.gguf", "disk is full"]);
    assert_eq!(
        (folder.names(), fs::read(folder.0.path().join("out.gguf")).unwrap()),
        (before, b"older".into())
    );
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_the_older_file() {
    let folder = Folder::new();
    assert_eq!(folder.bare("bench --synthetic llama-3.2-1b:Q4_0 --layers 1 --save in.gguf").status, Some(0));
    folder.write("out.gguf", "older");
    let before = folder.names();
    let mut child =
        folder.bare_command("quantize in.gguf out.gguf IQ3_S 1 --pure --allow-requantize").spawn().unwrap();
    while folder.names() == before && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("interrupted"),
        "{output:?}"
    );
    assert_eq!(
        (folder.names(), fs::read(folder.0.path().join("out.gguf")).unwrap()),
        (before, b"older".into())
    );
}

#[test]
fn an_imatrix_is_collected_used_and_judged() {
    let folder = Folder::new();
    folder.write("text.txt", "The quick brown fox jumps over the lazy dog. ".repeat(8));
    let collected = folder.json("imatrix -f text.txt -o imatrix.gguf -c 64 --chunks 3 --device cpu");
    assert_eq!((&collected["matrices"], &collected["chunks"]), (&json!(14), &json!(3)));
    assert_eq!(
        folder.bare("quantize . out.gguf Q4_0 --imatrix imatrix.gguf --json").json()["warnings"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    let base = folder.json("perplexity -f text.txt -c 64 --device cpu --kl-divergence-base base.logits");
    for how in ["-f text.txt -c 64 --base .", "--kl-divergence --kl-divergence-base base.logits"] {
        let judged = folder.bare(&format!("perplexity -m out.gguf --device cpu --json {how}")).json();
        assert!(
            judged["kl_divergence"].as_f64() > Some(0.0)
                && judged["top_token_agreement"].as_f64() > Some(0.3),
            "{judged}"
        );
        assert_eq!(judged["tokens"], base["tokens"]);
    }
    folder.sconce("perplexity -f config.json -c 4096").assert_refused(2, &["fewer than one chunk"]);
    folder.sconce("imatrix -f text.txt -o text.txt -c 64").assert_refused(2, &["not replaced"]);
    folder.sconce("imatrix").assert_refused(2, &["-f"]);
}
