use super::*;

fn folder_or_skip() -> Option<Folder> {
    let folder = Folder::new();
    let is_missing = folder.sconce("run Hi -n 0 --device cuda").stderr.contains("CUDA is missing");
    if is_missing && cfg!(target_os = "linux") {
        skip::skip("CUDA is missing");
    }
    (!is_missing).then_some(folder)
}

#[test]
fn a_machine_without_it_is_told_what_is_missing_and_runs_otherwise() {
    let folder = Folder::new();
    let without = |call: &str| {
        finish(folder.command(call).env_remove("LD_LIBRARY_PATH").env("CUDA_VISIBLE_DEVICES", ""), b"")
    };
    without("run Hi --device cuda").assert_refused(1, &["CUDA is missing", "driver", "--device gpu"]);
    assert_eq!(without("run Hi -n 1").status, Some(0));
}

#[test]
fn it_answers_as_the_cpu_does_but_only_when_asked_for() {
    let Some(folder) = folder_or_skip() else { return };
    let run = |device: &str| folder.json(&format!("run Hi -n 12 --temp 0 --device {device}"));
    let is_cuda = |report: &Value| report["device"].as_str().unwrap().contains("cuda");
    for device in ["cuda", "cuda -ngl 1", "cpu,cuda:0 -ts 1,1"] {
        let report = run(device);
        assert!(is_cuda(&report) && report["tokens"] == run("cpu")["tokens"], "{report}");
    }
    assert!(!is_cuda(&run("auto")));
    folder.sconce("run Hi --device cuda:99").assert_refused(1, &["no cuda:99"]);
}

#[test]
fn it_verifies_and_profiles() {
    let Some(folder) = folder_or_skip() else { return };
    let report = &folder.json("verify --device cuda --depth 70")["devices"][0];
    assert!(report["faults"] == json!([]) && report["passed"].as_u64() > Some(30), "{report}");
    let report = folder.json("bench -p 0 -n 3 -r 1 --profile --device cuda");
    let timed: f64 =
        report["kernels"].as_array().unwrap().iter().map(|row| row["dispatches"].as_f64().unwrap()).sum();
    assert_eq!(timed, 3.0 * report["dispatches_per_token"].as_f64().unwrap());
}

#[test]
fn another_format_runs_on_wgpu_with_one_line() {
    let Some(folder) = folder_or_skip() else { return };
    let model =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models/gpt_oss_mxfp4/model.gguf");
    folder.write("in.gguf", fs::read(model).unwrap());
    assert_eq!(folder.bare("quantize in.gguf out.gguf Q5_1 --allow-requantize").status, Some(0));
    let outcome = folder.bare("run -m out.gguf --tokens 1,2 -n 1 --device cuda --json");
    assert!(outcome.json()["device"].as_str().unwrap().starts_with("gpu ("));
    assert_eq!(outcome.stderr.matches("has no kernel for Q5_1 weights").count(), 1, "{}", outcome.stderr);
}
