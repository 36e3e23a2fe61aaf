//! `run`, `verify` and `bench` on workers.

use super::*;

/// The call for a fixture's longest prompt, and transformers' greedy tokens.
fn case(model: &str) -> (String, Value) {
    let answers = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/fixtures/models")
        .join(model.split('/').next().unwrap());
    let case = &serde_json::from_slice::<Value>(&fs::read(answers.join("answers.json")).unwrap()).unwrap()["cases"]
        [3];
    let length = case["tokens"].as_array().unwrap().len();
    (
        format!("run -m {model} --tokens {} -n {length} --temp 0 --ignore-eos", case["prompt"]),
        case["tokens"].clone(),
    )
}

/// Gives the placement.
#[track_caller]
fn check(model: &str, options: &str) -> String {
    let (call, tokens) = case(model);
    let printed = json(&mut sconce(&format!("{call} {options}")));
    assert_eq!(printed["tokens"], tokens, "{model} on {}", printed["device"]);
    printed["device"].as_str().unwrap().into()
}

#[test]
fn every_family_gives_transformers_tokens_on_one_two_and_four_workers() {
    let probe = sconce("run -m yarn/folder --tokens 1 -n 0 --device gpu").output().unwrap();
    if String::from_utf8_lossy(&probe.stderr).contains(skip::NO_ADAPTER) {
        return skip::skip(skip::NO_ADAPTER);
    }
    let cache = Cache::new();
    let workers = ["cpu", "gpu", "gpu", "cpu"].map(|device| cache.worker(&format!("--device {device}")));
    let models = [
        "llama3/folder",
        "ministral3/model.gguf",
        "qwen2/qkv.gguf",
        "qwen3/folder",
        "qwen3_moe/folder",
        "qwen3_5/model.gguf",
        "qwen3_5_moe/folder",
        "gemma3/folder",
        "gemma4_moe/model.gguf",
        "gemma4_shared/folder",
        "gpt_oss_mxfp4/folder",
        "phi4/model.gguf",
        "deepseek_v3/folder",
        "granite4_hybrid/folder",
        "qwen4_exp/folder",
    ];
    for model in models {
        for (count, shares) in [(1, "1"), (2, "1,1"), (4, "1,1,1,1")] {
            let placement = check(model, &format!("{} -ts {shares}", rpc(&workers[..count])));
            // Most of these have too few layers for four.
            let expected = if model.starts_with("gemma3") || model.starts_with("qwen3_5/") {
                count
            } else {
                count.min(2)
            };
            assert!(placement.matches(" at 127.0.0.1:").count() >= expected, "{model}: {placement}");
        }
    }
}

#[test]
fn layers_are_placed_by_memory_and_the_placement_is_printed() {
    let cache = Cache::new();
    let [full, first, second] =
        ["--memory 1K", "", ""].map(|options| cache.worker(&format!("--device cpu {options}")));
    let output =
        sconce(&format!("{} {}", case("gemma3/folder").0, rpc([&first, &full, &second]))).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        log.contains(&format!("{} for layers 0 to", first.address)) && !log.contains(&full.address),
        "{log}"
    );

    let call = case("yarn/folder").0;
    assert_refused(
        &mut sconce(&format!("{call} {}", rpc([&full]))),
        1,
        &["do not fit", "1.0 KiB", &full.address],
    );
    assert_refused(
        &mut sconce(&format!("{call} {} -ts 1", rpc([&full]))),
        1,
        &["memory limit", &full.address],
    );
    let placement =
        check("gemma3/folder", &format!("{} --device cpu -ts 1,1,1 -ngl 5 -mg 0", rpc([&first, &second])));
    assert!(
        placement.starts_with("cpu") && placement.ends_with(&format!("{} for layers 4 to 5", first.address)),
        "{placement}"
    );
}

#[test]
fn only_the_same_key_gets_in() {
    let cache = Cache::new();
    let (call, tokens) = case("yarn/folder");
    let locked = [(); 2].map(|()| {
        Listener::start(cache.worker_command("--port 0 --device cpu").env(KEY, "the right secret"))
    });
    let open = cache.worker("--device cpu");
    let on_locked = format!("{call} {} -ts 1,1", rpc(&locked));
    assert_refused(sconce(&on_locked).env(KEY, "a wrong secret"), 1, &[&locked[0].address, KEY]);
    assert_refused(&mut sconce(&on_locked), 1, &[&locked[0].address, KEY]);
    assert_refused(
        sconce(&format!("{call} {}", rpc([&open]))).env(KEY, "the right secret"),
        1,
        &[&open.address, KEY],
    );
    assert!(cache.files().is_empty());
    assert_eq!(json(sconce(&on_locked).env(KEY, "the right secret"))["tokens"], tokens);
}

#[test]
fn wrong_calls_name_their_remedy() {
    let cache = Cache::new();
    let call = case("yarn/folder").0;
    assert_refused(&mut cache.worker_command("--host 0.0.0.0"), 2, &[KEY]);
    assert_refused(cache.worker_command("--host 0.0.0.0").env(KEY, " "), 2, &[KEY]);
    assert_refused(&mut cache.worker_command("--discoverable"), 2, &["--host"]);
    assert_refused(&mut sconce(&format!("{call} --rpc localhost")), 2, &["HOST:PORT"]);
    let worker = cache.worker("--device cpu");
    let port = worker.address.rsplit(':').next().unwrap();
    assert_refused(
        &mut cache.worker_command(&format!("--device cpu --port {port}")),
        1,
        &["cannot listen", "--port"],
    );
    assert_refused(&mut sconce(&format!("{call} {} -ts 1,1,1", rpc([&worker]))), 2, &["-ts"]);
    let gone = format!("{call} {}", rpc([&worker]));
    let address = worker.address.clone();
    drop(worker);
    assert_refused(&mut sconce(&gone), 1, &[&address, "cannot be reached"]);
}

#[test]
fn weights_are_sent_once_and_again_if_damaged() {
    let cache = Cache::new();
    let options = |worker: &Listener| rpc([worker]);
    let owner = cache.worker("--device cpu -m yarn/model.gguf");
    check("yarn/model.gguf", &options(&owner));
    assert!(cache.files().is_empty());

    let worker = cache.worker("--device cpu");
    check("yarn/model.gguf", &options(&worker));
    let files = cache.files();
    let time = |path: &Path| fs::metadata(path).unwrap().modified().unwrap();
    let kept = time(&files[2].0);
    let sound = fs::read(&files[1].0).unwrap();
    fs::write(&files[0].0, &fs::read(&files[0].0).unwrap()[..10]).unwrap();
    fs::write(&files[1].0, vec![0x3c; sound.len()]).unwrap();
    check("yarn/model.gguf", &options(&worker));
    assert_eq!((cache.files(), time(&files[2].0), fs::read(&files[1].0).unwrap()), (files, kept, sound));
    // Its own copy is of another model with the same names.
    check("linear/model.gguf", &options(&owner));
}

#[test]
fn a_main_and_a_draft_model_take_turns_on_the_same_workers() {
    let cache = Cache::new();
    let workers = [(); 2].map(|()| cache.worker("--device cpu"));
    for (model, draft) in [("qwen3_5/folder", "qwen3_5/model.gguf"), ("yarn/folder", "linear/folder")] {
        check(model, &format!("{} -ts 1,1 -md {draft}", rpc(&workers)));
    }
}

#[test]
fn verify_and_bench_work_through_workers() {
    let cache = Cache::new();
    let workers = [(); 2].map(|()| cache.worker("--device cpu"));
    let options = format!("-m llama3/folder --quant Q8_0 -ctk q8_0 {} -ts 1,1", rpc(&workers));
    let report = &json(&mut sconce(&format!("verify {options}")))["devices"][0];
    assert!(
        report["passed"].as_u64() > Some(30)
            && report["device"].as_str().unwrap().contains(&workers[1].address),
        "{report}"
    );
    // One residual of 64 floats, 128 candidates with their ids, and a few words about the batch.
    let bytes = json(&mut sconce(&format!("bench -p 8 -n 8 -r 1 {options}")))["network_bytes_per_token"]
        .as_f64()
        .unwrap();
    assert!((1284.0..1400.0).contains(&bytes), "{bytes}");
}
