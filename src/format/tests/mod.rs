//! The fixtures come from tests/oracle/format_fixtures.py.

mod folder;
mod fp8;
mod gguf;
mod holes;
mod mutation;
mod paths;
mod writer;
mod zero_tail;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use half::{bf16, f16};

use super::{Checkpoint, Scope, Storage};
use crate::Result;
use crate::quant::Format;

const HTML: &[u8] = b"\n<!DOCTYPE html>\n<html><body>403 Forbidden</body></html>";
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
const SHARDS: [&str; 3] =
    ["split-00001-of-00003.gguf", "split-00002-of-00003.gguf", "split-00003-of-00003.gguf"];

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format").join(name)
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(fixture_path(name)).unwrap()
}

/// Files in memory, to damage at will.
#[derive(Clone)]
struct Model(BTreeMap<String, Vec<u8>>);

impl Model {
    fn gguf(bytes: impl Into<Vec<u8>>) -> Self {
        Self([("m.gguf".to_owned(), bytes.into())].into())
    }

    fn split() -> Self {
        Self(SHARDS.map(|name| (name.to_owned(), fixture(name))).into())
    }

    fn folder(name: &str) -> Self {
        let entries = std::fs::read_dir(fixture_path(name)).unwrap().flatten();
        Self(
            entries
                .map(|it| (it.file_name().into_string().unwrap(), std::fs::read(it.path()).unwrap()))
                .collect(),
        )
    }

    fn with(mut self, name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.into(), bytes.into());
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.0.remove(name).unwrap();
        self
    }

    fn open(self, scope: Scope) -> Result<Checkpoint> {
        let files: BTreeMap<_, _> =
            self.0.into_iter().map(|(name, bytes)| (name, Arc::new(bytes) as Arc<dyn Storage>)).collect();
        Checkpoint::from_files(&files, scope)
    }

    #[track_caller]
    fn assert_refused(self, words: &[&str]) {
        assert_refused(self.open(Scope::Everything), words);
    }
}

#[track_caller]
fn assert_refused(result: Result<Checkpoint>, words: &[&str]) {
    let message = result.err().expect("the model was accepted").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

/// The position just past the first `text` in `bytes`.
fn after(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap() + text.len()
}

fn patched(bytes: &[u8], position: usize, new: impl AsRef<[u8]>) -> Vec<u8> {
    [&bytes[..position], new.as_ref(), &bytes[position + new.as_ref().len()..]].concat()
}

fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let end = after(bytes, old);
    [&bytes[..end - old.len()], new.as_bytes(), &bytes[end..]].concat()
}

#[track_caller]
fn assert_fixture_weights(checkpoint: &Checkpoint) {
    let shapes: [(&str, &[usize]); 5] = [
        ("token_embd.weight", &[3, 8]),
        ("blk.0.experts.weight", &[2, 3, 4]),
        ("blk.0.attn_q.weight", &[2, 32]),
        ("blk.0.ffn_up.weight", &[32, 32]),
        ("output_norm.weight", &[5]),
    ];
    assert_eq!(checkpoint.tensors.len(), shapes.len());
    for (name, shape) in shapes {
        let tensor = checkpoint.tensor(name).unwrap();
        assert_eq!(tensor.shape, shape);
        let bytes = tensor.read_rows(0..tensor.rows()).unwrap();
        let values = (0..shape.iter().product()).map(|index: usize| (index % 251 + 1) as f32 / 4.0);
        let expected: Vec<u8> = match tensor.format {
            Format::F32 => values.flat_map(f32::to_le_bytes).collect(),
            Format::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            Format::BF16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
            other => {
                // Each block ends in its largest value.
                assert_eq!((other, bytes.len(), bytes[33], bytes[67]), (Format::Q8_0, 68, 127, 127));
                continue;
            }
        };
        assert_eq!(*bytes, expected, "{name}");
    }
}
