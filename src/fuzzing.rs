//! What the targets in fuzz/ run. No input may make one panic, hang or use much memory.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use crate::format::imatrix::{Entry, Imatrix};
use crate::format::{Checkpoint, Scope, Storage};
use crate::{Conversion, EncodeOptions, EngineOptions, Model, ModelOptions, QuantizeOptions, Result};

/// A parser, and what uses its result.
pub struct Target {
    /// Tells whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// By name.
pub const TARGETS: &[(&str, Target)] = &[
    ("gguf", Target { run: |bytes| gguf(bytes).is_ok(), seeds: gguf_seeds }),
    ("imatrix", Target { run: |bytes| imatrix(bytes).is_ok(), seeds: imatrix_seeds }),
    ("reply", crate::text::REPLY_TARGET),
    #[cfg(feature = "cluster")]
    ("worker", crate::cluster::WORKER_TARGET),
];

/// The model that importance matrices and workers' payloads are for.
pub(crate) const MODEL: &str = "models/qwen3_5_moe/model.gguf";

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn gguf(bytes: &[u8]) -> Result<()> {
    let file: std::sync::Arc<dyn Storage> = std::sync::Arc::new(bytes.to_vec());
    let files = std::collections::BTreeMap::from([("model.gguf".to_owned(), file)]);
    let vocabulary = Checkpoint::from_files(&files, Scope::Vocabulary)?;
    if let Ok(tokenizer) = crate::Tokenizer::from_checkpoint(&vocabulary, None) {
        let tokens = tokenizer.encode("Größe 12,\n<s> 日本", &EncodeOptions::default())?;
        return tokenizer.decode(&tokens).map(drop);
    }
    let checkpoint = Checkpoint::from_files(&files, Scope::Everything)?;
    for tensor in &checkpoint.tensors {
        assert_eq!(tensor.read_rows(0..tensor.rows())?.len() as u64, tensor.size());
    }
    Model::new(&checkpoint, &ModelOptions::default())?.memory(&EngineOptions::default()).map(drop)
}

fn gguf_seeds() -> Vec<Vec<u8>> {
    let models = [
        "yarn",
        "ministral3",
        "qwen3_5_moe",
        "gemma3",
        "gemma4_shared",
        "gemma4_moe",
        "gpt_oss",
        "phi4",
        "deepseek_v3",
        "lfm3",
        "nemotron_h_moe",
        "qwen4_exp",
    ];
    let names = models.map(|name| format!("models/{name}/model.gguf"));
    let names = names.iter().map(String::as_str).chain(["text/llama2.gguf", "text/qwen2.gguf"]);
    names.map(|name| fs::read(fixture(name)).expect("a fixture")).collect()
}

/// Gives `work` a path of this process's own.
fn with_file<T>(work: impl FnOnce(&Path) -> T) -> T {
    let path = env::temp_dir().join(format!("sconce-fuzzing-{}", process::id()));
    let result = work(&path);
    let _ = fs::remove_file(path);
    result
}

fn imatrix(bytes: &[u8]) -> Result<()> {
    with_file(|path| {
        fs::write(path, bytes).expect("a temporary file");
        let mut options = QuantizeOptions::new(crate::Target::Mix("Q4_0".parse()?));
        options.imatrix = Some(path.into());
        options.threads = Some(1);
        Conversion::plan(fixture(MODEL), &options, &|_, _| std::ops::ControlFlow::Continue(())).map(drop)
    })
}

/// In both layouts.
fn imatrix_seeds() -> Vec<Vec<u8>> {
    let model = Checkpoint::open(&fixture(MODEL)).expect("a fixture");
    let matrices = model.tensors.iter().filter(|tensor| tensor.name.contains("ffn_down"));
    let entries = Vec::from_iter(matrices.map(|tensor| {
        let experts = if tensor.shape.len() == 3 { tensor.shape[0] } else { 1 };
        (tensor.name.clone(), Entry { sums: vec![2.0; experts * tensor.columns()], counts: vec![1; experts] })
    }));
    let word = |number: usize| (number as u32).to_le_bytes();
    let mut older = word(entries.len()).to_vec();
    for (name, Entry { sums, .. }) in &entries {
        older.extend(
            [&word(name.len()), name.as_bytes(), &word(1), &word(sums.len()), bytemuck::cast_slice(sums)]
                .concat(),
        );
    }
    let file = Imatrix::checkpoint(entries.into_iter().collect(), "text", 1, 1).expect("distinct names");
    let gguf = with_file(|path| file.save_gguf(path).ok().and_then(|()| fs::read(path).ok()));
    vec![older, gguf.expect("a temporary file")]
}

#[test]
fn seeds_are_accepted_and_findings_do_no_harm() {
    for (name, target) in TARGETS {
        for (index, seed) in (target.seeds)().iter().enumerate() {
            assert!((target.run)(seed), "seed {index} of {name}");
        }
        for finding in fs::read_dir(fixture("findings").join(name)).into_iter().flatten() {
            (target.run)(&fs::read(finding.unwrap().path()).unwrap());
        }
    }
}
