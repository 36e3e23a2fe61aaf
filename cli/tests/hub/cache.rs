use std::fs;

use serde_json::{Value, json};

use crate::mock::{Fault, content, reply};
use crate::{FOLDER, User, fail, succeed};

fn listed(user: &User) -> Value {
    let models: Vec<Value> = serde_json::from_str(&succeed(&mut user.sconce("list --json"))).unwrap();
    models.iter().map(|model| json!([model["name"], model["bytes"], model["complete"]])).collect()
}

fn freed(user: &User, model: &str) -> Value {
    let report = succeed(&mut user.sconce(&format!("rm {model} --json")));
    serde_json::from_str::<Value>(&report).unwrap()["freed_bytes"].clone()
}

#[test]
fn a_folder_is_listed_and_removed() {
    let user = User::new(&FOLDER);
    user.pull("org/model");
    let bytes: usize = FOLDER.iter().map(|file| content(file).len()).sum();
    assert_eq!(listed(&user), json!([["org/model", bytes, true]]));
    assert!(succeed(&mut user.sconce("list")).starts_with("org/model  "));
    assert!(freed(&user, "org/model").as_u64().unwrap() >= bytes as u64);
    assert!(!user.repository().exists());
    fail(&mut user.sconce("rm org/model"), &["not in the cache"]);
}

#[test]
fn a_tag_removes_that_model_from_every_revision() {
    let user = User::new(&["m-Q8_0.gguf", "m-UD-Q4_K_M.gguf"]);
    user.pull("org/model:Q8_0");
    user.hub.state().files.insert("m-Q8_0.gguf".into(), b"newer".into());
    user.pull("org/model:Q8_0");
    user.pull("org/model:Q4_K_M");

    fail(&mut user.sconce("rm org/model:Q4_K_M"), &["not in the cache"]);
    assert_eq!(freed(&user, "org/model:Q8_0"), content("m-Q8_0.gguf").len() + 5);
    assert_eq!(listed(&user), json!([["org/model:UD-Q4_K_M", content("m-UD-Q4_K_M.gguf").len(), true]]));
}

#[test]
fn a_partial_download_is_listed_and_removed() {
    let user = User::new(&["m-Q8_0.gguf"]);
    let faults: [Fault; 2] = [|reply| reply.cut_at = 700, |it| *it = reply(404, "", "")];
    user.hub.state().faults.extend(faults);
    fail(&mut user.sconce("pull org/model"), &["404"]);
    assert_eq!(listed(&user), json!([["org/model:Q8_0", 700, false]]));
    assert_eq!(freed(&user, "org/model:Q8_0"), 700);
    assert!(user.blobs().is_empty());
}

#[test]
fn a_blob_in_use_elsewhere_stays() {
    let user = User::new(&["m-Q8_0.gguf"]);
    user.hub.state().files.insert("m-Q4_0.gguf".into(), content("m-Q8_0.gguf"));
    user.pull("org/model:Q8_0");
    let twin = user.pull("org/model:Q4_0");
    freed(&user, "org/model:Q8_0");
    assert!(fs::read(twin).unwrap() == content("m-Q8_0.gguf"));
}

#[cfg(unix)]
#[test]
fn nothing_outside_the_cache_is_removed() {
    let user = User::new(&["m-Q8_0.gguf"]);
    let outside = user.home.path().join("mine");
    let move_outside = |path: &std::path::Path| {
        fs::rename(path, &outside).unwrap();
        std::os::unix::fs::symlink(&outside, path).unwrap();
    };
    for model in ["org/model:Q8_0", "org/model"] {
        user.pull("org/model");
        move_outside(&user.blobs()[0]);
        freed(&user, model);
        fs::remove_file(&outside).expect("the file outside is gone");
    }

    user.pull("org/model");
    move_outside(&user.repository().join("blobs"));
    fail(&mut user.sconce("rm org/model:Q8_0"), &["outside the cache"]);
    freed(&user, "org/model");
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
}
