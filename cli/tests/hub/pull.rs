use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::mock::{Fault, content, reply};
use crate::{FOLDER, User, fail, succeed};

const GGUF: &str = "m-Q8_0.gguf";
const CUT: Fault = |reply| reply.cut_at = 1000;
const WEB_PAGE: Fault = |it| *it = reply(200, "", "<!DOCTYPE html><p>Sign in");
const FORBIDDEN: Fault = |it| *it = reply(403, "", "");

/// A user whose download stopped after 1,000 bytes.
fn interrupted() -> User {
    let user = User::new(&[GGUF]);
    user.hub.state().faults.extend([CUT, FORBIDDEN]);
    fail(&mut user.sconce("pull org/model"), &[GGUF, "403"]);
    user.hub.state().requests.clear();
    user
}

/// Pulls, checks the file, and returns the byte from which each request asked for it.
#[track_caller]
fn starts_of_pull(user: &User) -> Vec<usize> {
    assert!(fs::read(user.pull("org/model")).unwrap() == content(GGUF));
    let start = |head: &String| head.split_once("range: bytes=")?.1.split('-').next()?.parse().ok();
    user.hub.requests("GET /cdn/").iter().map(|head| start(head).unwrap_or(0)).collect()
}

#[test]
fn a_folder_gets_only_the_files_it_needs() {
    let needed = ["chat_template.jinja", "config.json", "model.safetensors", "tokenizer.json"];
    let user =
        User::new(&[&needed[..], &["README.md", "pytorch_model.bin", "onnx/config.json", GGUF]].concat());
    let output = user.sconce("pull org/model").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.starts_with("Downloading org/model") && stderr.lines().count() == 1, "{stderr}");

    let revision = fs::read_to_string(user.repository().join("refs/main")).unwrap();
    let folder = user.repository().join("snapshots").join(revision);
    assert_eq!(user.pull("org/model"), folder);
    for file in needed {
        assert!(fs::read(folder.join(file)).unwrap() == content(file));
    }
    assert_eq!(user.hub.requests("/resolve/").len(), needed.len());
}

#[test]
fn a_model_with_modules_gets_their_folders() {
    let needed = [
        "1_Pooling/config.json",
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
        "config.json",
        "config_sentence_transformers.json",
        "model.safetensors",
        "modules.json",
        "sentence_bert_config.json",
        "tokenizer.json",
    ];
    let user =
        User::new(&[&needed[..], &["README.md", "2_Dense/pytorch_model.bin", "onnx/config.json"]].concat());
    let folder = user.pull("org/model");
    for file in needed {
        assert!(fs::read(folder.join(file)).unwrap() == content(file), "{file}");
    }
    assert_eq!(user.hub.requests("/resolve/").len(), needed.len());
}

#[test]
fn safetensors_shards_are_those_of_the_index() {
    let user =
        User::new(&["config.json", "tokenizer.json", "a.safetensors", "b.safetensors", "old.safetensors"]);
    let index = r#"{"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}"#;
    user.hub.state().files.insert("model.safetensors.index.json".into(), index.into());
    let folder = user.pull("org/model");
    assert_eq!(
        ["a", "b", "old"].map(|it| folder.join(format!("{it}.safetensors")).exists()),
        [true, true, false]
    );
}

#[test]
fn a_tag_picks_a_gguf_model_with_all_its_shards() {
    let shards = ["Q6_K/m #1-00001-of-00002.gguf", "Q6_K/m #1-00002-of-00002.gguf"];
    let others = ["mmproj-F16.gguf", "mtp-Q8_0.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf"];
    let user = User::new(&[&shards[..], &others].concat());
    assert!(user.pull("org/model").ends_with("m-Q4_K_M.gguf"));
    let first = user.pull("org/model:q6_k");
    assert!(first.ends_with(shards[0]));
    assert!(fs::read(first.with_file_name("m #1-00002-of-00002.gguf")).unwrap() == content(shards[1]));
    fail(&mut user.sconce("pull org/model:Q8_0"), &["`Q8_0`", "Q6_K, Q4_K_M, UD-Q4_K_M"]);
}

#[test]
fn a_projector_comes_with_a_gguf_model_and_goes_with_the_last() {
    let user = User::new(&[
        "m-Q4_K_M.gguf",
        "m-Q8_0.gguf",
        "mmproj-BF16.gguf",
        "mmproj-F16.gguf",
        "mmproj-F32.gguf",
    ]);
    let model = user.pull("org/model --no-mmproj");
    let projectors =
        || ["BF16", "F16", "F32"].map(|kind| model.with_file_name(format!("mmproj-{kind}.gguf")).exists());
    assert_eq!(projectors(), [false; 3]);
    user.pull("org/model:Q8_0");
    for tag in ["Q8_0", "Q4_K_M"] {
        assert_eq!(projectors(), [false, true, false]);
        assert!(user.sconce(&format!("rm org/model:{tag}")).status().unwrap().success());
    }
    assert_eq!(projectors(), [false; 3]);
}

#[test]
fn a_repository_that_cannot_run_downloads_nothing() {
    let cases: [(&[&str], &str, &str); 7] = [
        (&["adapter_config.json", "adapter_model.safetensors"], "org/model", "holds an adapter"),
        (&["eagle3-m-Q8_0.gguf"], "org/model:Q8_0", "only side files"),
        (&["config.json", "tokenizer.json", "pytorch_model.bin"], "org/model", ".bin"),
        (&["config.json", "tokenizer.model", "model.safetensors"], "org/model", "lacks tokenizer.json"),
        (&FOLDER, "org/model:Q8_0", "Leave out `:Q8_0`"),
        (&["m-Q8_0-00001-of-00002.gguf"], "org/model", "1 of its 2 shards"),
        (&["../../../../m-Q8_0.gguf"], "org/model", "outside the cache"),
    ];
    for (files, model, word) in cases {
        let user = User::new(files);
        fail(&mut user.sconce(&format!("pull {model}")), &[word]);
        assert_eq!(fs::read_dir(user.home.path()).unwrap().count(), 0);
    }
}

#[test]
fn a_new_revision_fetches_only_what_changed() {
    let user = User::new(&FOLDER);
    let old = user.pull("org/model");
    user.hub.state().files.insert("config.json".into(), b"{}".into());
    let new = user.pull("org/model");
    assert_eq!(fs::read(new.join("config.json")).unwrap(), b"{}");
    assert!(old != new && new.join("model.safetensors").exists());
    assert!(new.ends_with(fs::read_to_string(user.repository().join("refs/main")).unwrap()));
    assert_eq!(user.hub.requests("/resolve/").len(), FOLDER.len() + 1);
}

#[test]
fn cuts_are_resumed_while_they_make_progress() {
    let user = User::new(&[GGUF]);
    user.hub.state().faults.extend([CUT; 5]);
    assert_eq!(starts_of_pull(&user), [0, 1000, 2000, 3000, 4000, 5000]);
}

#[test]
fn a_later_run_resumes_past_passing_faults() {
    let user = interrupted();
    user.hub.state().faults.extend([WEB_PAGE, |it| *it = reply(503, "", "")]);
    assert_eq!(starts_of_pull(&user), [1000; 3]);
}

#[test]
fn a_wait_that_the_server_asks_for_is_kept_or_reported() {
    let user = User::new(&[GGUF]);
    user.hub.state().faults.push_back(|it| *it = reply(429, "retry-after: 3600\r\n", ""));
    fail(&mut user.sconce("pull org/model"), &["429", "wait 3600 s", "300 s at most"]);
    user.hub.state().faults.push_back(|it| *it = reply(429, "retry-after: 1\r\n", ""));
    let output = user.sconce("pull org/model").output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("waiting 1 s"));
}

#[test]
fn a_server_may_ignore_the_range() {
    let user = interrupted();
    user.hub.state().ignores_ranges = true;
    assert_eq!(starts_of_pull(&user), [1000]);
}

#[test]
fn a_spoilt_partial_file_is_fetched_afresh() {
    for (length, starts) in [(500, &[500, 0][..]), (100_000, &[0])] {
        let user = interrupted();
        fs::write(&user.blobs()[0], vec![0; length]).unwrap();
        assert_eq!(starts_of_pull(&user), starts);
    }
}

#[test]
fn lasting_faults_are_named_and_do_not_poison_the_cache() {
    let faults: [(Fault, &str); 4] = [
        (WEB_PAGE, "web page"),
        (|reply| reply.cut_at = 0, "connection was cut"),
        (|reply| reply.body[9] ^= 1, "checksum"),
        (|reply| reply.body.truncate(9), "something other than"),
    ];
    std::thread::scope(|scope| {
        for (fault, word) in faults {
            scope.spawn(move || {
                let user = User::new(&[GGUF]);
                user.hub.state().faults.extend([fault; 9]);
                fail(&mut user.sconce("pull org/model"), &["org/model", GGUF, word]);
                user.hub.state().faults.clear();
                starts_of_pull(&user);
            });
        }
    });
}

#[test]
fn refusals_name_their_remedy() {
    let user = User::new(&[GGUF]);
    fail(user.sconce("pull org/model").env("HF_HUB_OFFLINE", "1"), &["HF_HUB_OFFLINE"]);
    assert!(user.hub.requests("").is_empty());
    fail(&mut user.sconce("pull org/typo"), &["org/typo", "404", "Check the name"]);
    fail(user.sconce("pull org/model").env("HF_ENDPOINT", "mirror"), &["HF_ENDPOINT is `mirror`"]);
    fs::write(user.home.path().join("hub"), "not a folder").unwrap();
    fail(&mut user.sconce("pull org/model"), &["cannot use", "HF_HOME"]);
}

#[test]
fn a_proxy_is_used() {
    let user = User::new(&[GGUF]);
    let proxy = crate::MockHub::start(&[]);
    fail(user.sconce("pull org/model").env("HTTP_PROXY", &proxy.url), &["cannot reach", "PROXY"]);
    assert!(user.hub.requests("").is_empty() && !proxy.requests("CONNECT").is_empty());
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let user = User::new(&FOLDER);
    user.hub.state().token = Some("right");
    fail(&mut user.sconce("pull org/model"), &["gated", "without a token", "HF_TOKEN"]);
    fs::write(user.home.path().join("token"), "\u{FEFF}right\r\n").unwrap();
    fail(user.sconce("pull org/model").env("HF_TOKEN", "wrong"), &["gated", "with your token"]);
    user.pull("org/model");
    let to_cdn = user.hub.requests("GET /cdn/");
    assert!(to_cdn.len() == 1 && !to_cdn[0].contains("right"), "{to_cdn:?}");
}

#[test]
fn a_second_process_waits_and_reuses_the_download() {
    let user = interrupted();
    let blob = user.blobs()[0].with_extension("");
    let locks = user.home.path().join("hub/.locks/models--org--model");
    let lock = File::create(locks.join(blob.file_name().unwrap()).with_extension("lock")).unwrap();
    lock.lock().unwrap();

    let mut second =
        user.sconce("pull org/model").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(second.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("waiting for another process")));
    fs::write(blob, content(GGUF)).unwrap();
    lock.unlock().unwrap();
    assert!(second.wait().unwrap().success());
    assert!(starts_of_pull(&user).is_empty());
}

#[test]
fn variables_place_the_cache() {
    let user = User::new(&[GGUF]);
    let place = |name: &str| user.home.path().join(name);
    let path = succeed(user.sconce("pull org/model").env("HF_HUB_CACHE", place("a")));
    assert!(path.starts_with(place("a").join("models--org--model").to_str().unwrap()), "{path}");
    let path = succeed(user.sconce("pull org/model").env("HF_HOME", "").env("XDG_CACHE_HOME", place("b")));
    assert!(path.starts_with(place("b").join("huggingface").join("hub").to_str().unwrap()), "{path}");
}
