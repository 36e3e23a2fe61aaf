//! The tiny models, with sentence-transformers' answers. `tests/oracle/encoder_fixtures.py` makes them.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use pollster::block_on;
use sconce::{
    Conversion, DeviceChoice, EmbeddingOptions, Engine, Model, ModelOptions, QuantizeOptions, Target,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A folder's files, by their paths within it.
pub type Files = BTreeMap<String, Vec<u8>>;
/// A score is a row of one value.
type Rows = Vec<Vec<f32>>;

#[derive(Deserialize)]
pub struct Fixture {
    #[serde(skip)]
    pub path: PathBuf,
    tolerance: f32,
    /// For the reference back end.
    exact_tolerance: f32,
    /// A reranker's.
    pub query: Option<String>,
    plain: Rows,
    /// Of the long text.
    truncated: Rows,
    /// With the prompt named `query`.
    prompted: Option<Rows>,
}

#[derive(Deserialize)]
struct Samples {
    texts: Vec<String>,
    long_text: String,
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/encoders")
}

fn read_json<T: DeserializeOwned>(path: PathBuf) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

impl Fixture {
    pub fn named(name: &str) -> Self {
        let path = root().join(name);
        let answers = read_json(path.join("answers.json"));
        Self { path, ..answers }
    }

    pub fn files(&self) -> Files {
        let mut files = Files::new();
        let mut folders = vec![(self.path.join("folder"), String::new())];
        while let Some((folder, prefix)) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let name = format!("{prefix}{}", entry.file_name().display());
                if entry.path().is_dir() {
                    folders.push((entry.path(), name + "/"));
                } else {
                    files.insert(name, fs::read(entry.path()).unwrap());
                }
            }
        }
        files
    }

    #[track_caller]
    pub fn check_plain(&self, engine: &mut Engine, device: DeviceChoice, setting: &str) {
        self.check_with(engine, &EmbeddingOptions::default(), device, setting);
    }

    #[track_caller]
    pub fn check_with(
        &self,
        engine: &mut Engine,
        options: &EmbeddingOptions,
        device: DeviceChoice,
        setting: &str,
    ) {
        let Samples { texts, .. } = read_json(root().join("samples.json"));
        let found = self.answers(engine, texts, options);
        self.compare(&found, &self.plain, device, setting);
    }

    /// The longest text, and the prompts.
    #[track_caller]
    pub fn check_settings(&self, engine: &mut Engine, device: DeviceChoice, setting: &str) {
        let Samples { texts, long_text } = read_json(root().join("samples.json"));
        let mut options = EmbeddingOptions::default();
        options.truncate = true;
        let found = self.answers(engine, vec![long_text], &options);
        self.compare(&found, &self.truncated, device, &format!("{setting}, truncated"));
        if let Some(expected) = &self.prompted {
            options.prompt_name = Some("query".into());
            let found = self.answers(engine, texts, &options);
            self.compare(&found, expected, device, &format!("{setting}, prompted"));
        }
    }

    fn answers(&self, engine: &mut Engine, texts: Vec<String>, options: &EmbeddingOptions) -> Rows {
        let Some(query) = &self.query else { return block_on(engine.embed(texts, options)).unwrap() };
        let scores = block_on(engine.rerank(query, texts, options.truncate)).unwrap();
        scores.into_iter().map(|score| vec![score]).collect()
    }

    #[track_caller]
    fn compare(&self, found: &Rows, expected: &Rows, device: DeviceChoice, setting: &str) {
        let tolerance = if device == DeviceChoice::Reference { self.exact_tolerance } else { self.tolerance };
        let setting = format!("{}, {setting}", self.path.display());
        assert!(found.iter().map(Vec::len).eq(expected.iter().map(Vec::len)), "{setting}: {found:?}");
        for (found, expected) in found.iter().flatten().zip(expected.iter().flatten()) {
            assert!((found - expected).abs() <= tolerance, "{setting}: {found}, not {expected}");
        }
    }
}

/// As a browser opens a folder.
pub fn open(files: Files) -> sconce::Result<Model> {
    Model::from_files(files, &ModelOptions::default())
}

/// The folder, read from a disk, as an F32 GGUF model.
pub fn converted(files: Files) -> sconce::Result<Model> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let options = QuantizeOptions::new(Target::Mix("F32".parse()?));
    let go_on = |_, _| ControlFlow::Continue(());
    let output = folder.path().join("out.gguf");
    Conversion::plan(folder.path(), &options, &go_on)?.write(&output, &go_on)?;
    open([("out.gguf".into(), fs::read(output).unwrap())].into())
}
