use serde_json::json;

use crate::{Folder, ids};

#[test]
fn tokenize_needs_only_the_vocabulary() {
    let folder = Folder::new();
    let files = std::fs::read_dir(&folder.0).unwrap().map(|file| file.unwrap().path());
    files
        .filter(|path| path.to_string_lossy().contains(".safetensors"))
        .for_each(|path| std::fs::remove_file(path).unwrap());
    folder.write("text.txt", "a b\n");
    assert_eq!(folder.sconce("tokenize -f text.txt").json(), ids("a b\n"));
    assert_eq!(folder.json("tokenize -p a<end>"), ids("a|"));
    assert_eq!(folder.json("tokenize -p a<end> --no-parse-special --no-bos"), ids("a<end>"));
    assert_eq!(folder.sconce("tokenize --decode 64,94,96").stdout, "a <end>");
    folder.sconce("tokenize --decode 9999").assert_refused(2, &["9999"]);
}

#[test]
fn inspect_shows_metadata_tensors_and_memory() {
    let folder = Folder::new();
    let report = folder.json("inspect -c 64");
    assert_eq!(report["metadata"]["hidden_size"], 64);
    let tensors = report["tensors"].as_array().unwrap();
    let embedding = tensors.iter().find(|tensor| tensor["name"] == "model.embed_tokens.weight").unwrap();
    assert_eq!((&embedding["type"], &embedding["shape"]), (&json!("BF16"), &json!([163, 64])));
    // Layers, keys and values, positions, KV heads, head size, bytes.
    assert_eq!(report["memory"]["kv_bytes"], 2 * 2 * 64 * 2 * 16 * 2);
    let weights = |report: &serde_json::Value| report["memory"]["weights_bytes"].as_u64().unwrap();
    assert_eq!(weights(&folder.json("inspect --quant q8_0")) * 64, weights(&report) * 34);
    assert!(folder.sconce("inspect").stdout.contains("Memory needed for a context of 256"));
}

#[test]
fn inspect_shows_a_model_that_cannot_run_and_says_why() {
    let folder = Folder::new();
    folder.write("config.json", r#"{"model_type": "novel"}"#);
    let outcome = folder.sconce("inspect");
    assert!(
        outcome.stdout.contains("model.embed_tokens.weight")
            && outcome.stderr.contains("`novel` is not supported")
    );
    assert_eq!(outcome.status, Some(1));
}

#[test]
fn bench_gives_every_figure() {
    let report = Folder::new().json("bench -p 20 -n 4 -d 7 -r 2 --parallel 3 -ub 8 --device cpu");
    for key in
        ["prefill_tok_s", "decode_tok_s", "load_s", "host_us_per_token", "device_bytes", "bandwidth_fraction"]
    {
        assert!(report[key].as_f64().unwrap() > 0.0, "{key}");
    }
    // Two layers of six, then the lookup, the choice of rows, the head and top-k.
    assert_eq!(report["dispatches_per_token"], 16.0);
}

#[test]
fn a_decoded_token_is_seven_dispatches_a_layer_and_no_allocation() {
    let folder = Folder::new();
    if !folder.has_gpu() {
        return;
    }
    // Deep enough for attention to be split and merged.
    for (flag, picks) in [(" --no-overlap", 0.0), ("", 0.75)] {
        let report = folder.json(&format!("bench -p 0 -n 4 -d 200 -r 1 --device gpu{flag}"));
        let figures = ["submissions", "allocations", "dispatches"]
            .map(|name| report[format!("{name}_per_token")].as_f64().unwrap());
        let own = if report["device"].as_str().unwrap().contains("software") { 1.0 } else { 2.0 };
        // Each token but the first is picked in a submission of its own. Each submission ends in its receipt.
        let submissions = own + picks;
        assert_eq!(figures, [submissions, 0.0, 2.0 * 7.0 + 5.0 + picks + submissions]);
    }
}

#[test]
fn verify_passes_a_sound_device_and_names_a_damaged_tensor() {
    let folder = Folder::new();
    let report = folder.json("verify --device cpu --depth 70 -ub 32");
    // Three steps of 18 ops, less the two cache writes, which attention shows.
    assert_eq!(report["devices"][0]["passed"], 3 * 16);

    let files = std::fs::read_dir(&folder.0).unwrap().map(|file| file.unwrap().path());
    let name = "model.layers.1.mlp.down_proj.weight";
    for path in files.filter(|path| path.extension().is_some_and(|ending| ending == "safetensors")) {
        let mut bytes = std::fs::read(&path).unwrap();
        let start = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        let header: serde_json::Value = serde_json::from_slice(&bytes[8..start]).unwrap();
        if let Some(offset) = header[name]["data_offsets"][0].as_u64() {
            bytes[start + offset as usize..][..2].fill(0xff);
            std::fs::write(path, bytes).unwrap();
        }
    }
    folder.sconce("run Hi").assert_refused(1, &["NaN", "sconce verify"]);
    let outcome = folder.sconce("verify --device cpu");
    assert!(
        outcome.status == Some(1) && outcome.stdout.contains(&format!("layer 1, product with {name}")),
        "{}",
        outcome.stdout
    );
}

#[test]
fn doctor_needs_no_model() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_sconce"))
        .args(["doctor", "--device", "cpu", "--json"])
        .output()
        .unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let portable = report["devices"].as_array().unwrap().last().unwrap();
    assert!(output.status.success() && portable["device"].as_str().unwrap().contains("portable"), "{report}");
    assert!(portable["passed"].as_u64().unwrap() > 50);
}

#[test]
fn a_profile_covers_every_dispatch_and_writes_a_trace() {
    let folder = Folder::new();
    for device in ["cpu", "gpu"].into_iter().filter(|&device| device == "cpu" || folder.has_gpu()) {
        let report = folder.json(&format!(
            "bench -p 0 -n 3 -r 1 --no-overlap --profile --trace trace.json --device {device}"
        ));
        let sum = |key: &str| -> f64 {
            report["kernels"].as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).sum()
        };
        let [dispatches, submissions] =
            ["dispatches", "submissions"].map(|name| report[format!("{name}_per_token")].as_f64().unwrap());
        // The receipt that ends a submission belongs to no op.
        assert_eq!(sum("dispatches"), 3.0 * (dispatches - submissions));
        assert!(sum("seconds") > 0.0 && sum("bytes") > 0.0);
        let trace: serde_json::Value =
            serde_json::from_slice(&std::fs::read(folder.0.path().join("trace.json")).unwrap()).unwrap();
        let runs = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        assert_eq!(runs.count() as f64, sum("dispatches"));
    }
}

// Elsewhere no variable moves the cache folder.
#[cfg(target_os = "linux")]
#[test]
fn loads_use_what_tune_kept_unless_it_is_damaged() {
    let folder = Folder::new();
    if !folder.has_gpu() {
        return;
    }
    let cache = tempfile::TempDir::new().unwrap();
    let sconce = |call: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_sconce"));
        let output = command
            .current_dir(&folder.0)
            .env("XDG_CACHE_HOME", cache.path())
            .args(call.split(' '))
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(sconce("tune --device cpu").contains("--device gpu"));
    let report = sconce("tune --seconds 0");
    assert_eq!(report.matches("chosen").count(), 5, "{report}");

    let file = std::fs::read_dir(cache.path().join("sconce/tuning")).unwrap().next().unwrap().unwrap().path();
    let load = "run Hi -n 0 --device gpu -m . -v";
    let log = sconce(load);
    assert!(log.contains("tuned kernels"), "{log}");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("4x4", "2x8")).unwrap();
    let log = sconce(load);
    assert!(log.contains("damaged") && !log.contains("tuned kernels"), "{log}");
}
