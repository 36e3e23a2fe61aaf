//! Synthetic models, fitting and predictions of memory.

use crate::Folder;

#[test]
fn a_wrong_synthetic_model_is_a_wrong_call() {
    let folder = Folder::new();
    folder.bare("bench --synthetic llama-9:Q4_0").assert_refused(2, &["llama-3.2-1b"]);
    folder.bare("verify --synthetic llama-3-8b:Q4_0 --layers 33").assert_refused(2, &["1 to 32"]);
    folder.bare("bench --save a.gguf").assert_refused(2, &["--synthetic"]);
    folder.sconce("bench --layers 2").assert_refused(2, &["--layers"]);
    folder.sconce("bench --save a.gguf").assert_refused(2, &["--save"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_cpu_takes_the_memory_that_inspect_predicts() {
    let folder = Folder::new();
    let model = "--synthetic llama-3.2-1b:Q4_0 --layers 2";
    let saved = folder.bare(&format!("bench {model} --save model.gguf"));
    assert_eq!(saved.status, Some(0), "{}", saved.stderr);
    let options = "--device cpu -t 2 -c 514 --json";
    let predicted = folder.bare(&format!("inspect model.gguf {options}")).json()["memory"]["total_bytes"]
        .as_f64()
        .unwrap();
    // The tiny model's peak is that of the program itself.
    let [peak, program] = [
        folder.bare(&format!("bench -m model.gguf -p 512 -n 0 -r 1 {options}")).json(),
        folder.json("bench -p 1 -n 0 -r 1 --device cpu -t 2"),
    ]
    .map(|report| report["peak_host_bytes"].as_f64().unwrap());
    println!("{predicted} bytes predicted, {} taken", peak - program);
    assert!((predicted / (peak - program) - 1.0).abs() < 0.05);
}

#[test]
fn a_gpu_with_too_little_memory_gives_a_notice_and_the_same_tokens() {
    let folder = Folder::new();
    folder.sconce("run Hi --gpu-memory 6X").assert_refused(2, &["--gpu-memory", "6G"]);
    if !folder.has_gpu() {
        return;
    }
    let split = folder.json("inspect --device gpu -ngl 1");
    let cap =
        format!("--gpu-memory {}K", split["devices"][1]["total_bytes"].as_u64().unwrap().div_ceil(1024));
    assert_eq!(folder.json(&format!("inspect --device gpu {cap}"))["gpu_layers"], 1);
    let call = "run Hi -n 6 --temp 0 --device gpu";
    let fitted = folder.sconce(&format!("{call} {cap} -ngl auto -cmoe --json"));
    assert_eq!(fitted.stderr.matches("runs 1 of 2 layers").count(), 1, "{}", fitted.stderr);
    assert_eq!(fitted.json()["tokens"], folder.json(call)["tokens"]);
}

#[test]
fn inspect_shows_the_experts_that_stay_on_the_cpu() {
    let folder = Folder::new();
    folder.sconce("inspect -ncmoe -1").assert_refused(2, &["--n-cpu-moe", "number of layers"]);
    folder.bare("inspect a.gguf --synthetic gpt-oss-20b:MXFP4").assert_refused(2, &["--synthetic"]);
    if !folder.has_gpu() {
        return;
    }
    let call = "inspect --synthetic gpt-oss-20b:MXFP4 --layers 4 --device gpu";
    let fitted = folder.bare(&format!("{call} --gpu-memory 2G")).stdout;
    for line in ["on the GPU: 4", "stay on the CPU: the first 2", "213 tokens or more stream"] {
        assert!(fitted.contains(line), "{fitted}");
    }
    let named = folder.bare(&format!("{call} -ncmoe 3 --no-op-offload --json")).json();
    assert!(named["cpu_expert_layers"] == 3 && named["streams_from"].is_null(), "{}", named["devices"]);
}
