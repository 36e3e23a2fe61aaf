//! Resolving a name: when the cache answers, and when the hub is asked.

#[path = "../../tests/hub/mock.rs"]
mod mock;

use std::fs;
use std::time::Duration;

use mock::MockHub;
use tempfile::TempDir;

use super::*;

const FOLDER: [&str; 4] = ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"];

struct World {
    server: MockHub,
    cache: TempDir,
    offline: bool,
}

impl World {
    fn new(files: &[&str]) -> Self {
        Self { server: MockHub::start(files), cache: tempfile::tempdir().unwrap(), offline: false }
    }

    /// The path, and the number of requests that it took.
    fn resolve(&self, name: &str, need: Need) -> Result<(PathBuf, usize)> {
        let endpoint = self.server.url.clone();
        let timeout = Duration::from_secs(60);
        let settings = Settings { endpoint, token: None, offline: self.offline, proxy: None, timeout };
        let hub = Hub {
            cache: Cache { root: self.cache.path().into() },
            settings,
            fetches_projector: true,
            progress: ProgressBar::hidden(),
        };
        self.server.state().requests.clear();
        Ok((hub.resolve(&name.parse().unwrap(), need, None)?, self.server.requests("").len()))
    }
}

#[test]
fn paths_are_never_taken_for_names() {
    assert_eq!(resolve("src/hub", Need::Weights).unwrap(), Path::new("src/hub"));
    for spec in ["./org/model", "/org/model", "a/b/c", "model", r"C:\model", "~/model", ""] {
        assert!(spec.parse::<ModelName>().is_err(), "{spec}");
        assert!(resolve(spec, Need::Weights).unwrap_err().to_string().contains("no such file"));
    }
    assert!(name::looks_like_path("org/m.GGUF") && name::looks_like_path("src/typo"));
    assert!(!name::looks_like_path("org/model") && !name::looks_like_path("org/model:m.gguf"));
    assert_eq!("https://hf.co/org/model:Q8_0".parse::<ModelName>().unwrap().to_string(), "org/model:Q8_0");
}

#[test]
fn a_complete_model_takes_no_request() {
    for files in [&FOLDER[..], &["m-Q4_K_M.gguf", "m-Q8_0.gguf"]] {
        let world = World::new(files);
        let (path, requests) = world.resolve("org/model", Need::Weights).unwrap();
        assert!(requests > 0);
        assert_eq!(world.resolve("org/model", Need::Weights).unwrap(), (path.clone(), 0));
        // As older versions of huggingface_hub leave it.
        fs::remove_dir_all(world.cache.path().join("models--org--model/trees")).unwrap();
        assert_eq!(world.resolve("org/model", Need::Weights).unwrap(), (path, 0));
    }
}

#[test]
fn a_vocabulary_comes_without_the_weights() {
    let shards = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    for (files, weights) in [(&FOLDER[..], "model.safetensors"), (&shards, shards[1])] {
        let world = World::new(files);
        let (path, _) = world.resolve("org/model", Need::Vocabulary).unwrap();
        assert!(world.server.requests(weights).is_empty());
        assert_eq!(world.resolve("org/model", Need::Vocabulary).unwrap(), (path, 0));
        world.resolve("org/model", Need::Weights).unwrap();
        assert!(!world.server.requests(weights).is_empty());
    }
}

#[test]
fn a_missing_or_cut_file_is_fetched_again() {
    let mut world = World::new(&FOLDER);
    let (folder, _) = world.resolve("org/model", Need::Weights).unwrap();
    fs::remove_file(folder.join("generation_config.json")).unwrap();
    world.offline = true;
    assert_eq!(world.resolve("org/model", Need::Weights).unwrap(), (folder.clone(), 0));

    world.offline = false;
    fs::write(folder.join("model.safetensors"), "cut").unwrap();
    world.resolve("org/model", Need::Weights).unwrap();
    for file in FOLDER {
        assert!(fs::read(folder.join(file)).unwrap() == mock::content(file), "{file}");
    }
}

#[test]
fn offline_an_older_revision_serves_but_no_other_tag() {
    let mut world = World::new(&["m-Q4_0.gguf", "m-Q6_K.gguf", "m-Q8_0.gguf"]);
    let (old, _) = world.resolve("org/model:Q4_0", Need::Weights).unwrap();
    world.server.state().files.insert("README.md".into(), Vec::new());
    world.resolve("org/model:Q8_0", Need::Weights).unwrap();
    world.offline = true;
    assert_eq!(world.resolve("org/model:Q4_0", Need::Weights).unwrap(), (old, 0));
    assert!(format!("{:#}", world.resolve("org/model:Q6_K", Need::Weights).unwrap_err()).contains("OFFLINE"));
}

#[test]
fn a_full_disk_is_called_that() {
    let message = cache::disk_error(Path::new("blob"), &ErrorKind::StorageFull.into()).to_string();
    assert!(message.contains("disk is full") && message.contains("HF_HOME"), "{message}");
}
