use std::fs;
use std::sync::Arc;

use crate::format::{Array, Checkpoint, Dialect, Metadata, Tensor, Value};
use crate::quant::Format;
use crate::synthetic::{Noise, Spread};

fn sample() -> Checkpoint {
    let lists = vec![
        Array::Bool(vec![true, false]),
        Array::Int(vec![-1, 7]),
        Array::Int(vec![1 << 40]),
        Array::Float(vec![0.5]),
        Array::Float(vec![0.1]),
        Array::String(vec!["é".into(), String::new()]),
    ];
    let values = [
        Value::Bool(true),
        Value::Int(-3),
        Value::Int(u32::MAX.into()),
        Value::Int(-1 << 40),
        Value::Float(0.25),
        Value::Float(0.1),
        Value::String("text".into()),
        Value::Array(Array::Nested(lists)),
    ];
    let mut metadata = Metadata((0..).map(|index| format!("key.{index}")).zip(values).collect());
    metadata.0.insert("general.alignment".into(), Value::Int(64));
    let mut noise = Noise::default();
    // The second takes several chunks.
    let tensors = [("odd", Format::F16, vec![3]), ("experts", Format::Q8_0, vec![3, 700, 1024])]
        .map(|(name, format, shape)| noise.tensor(name, format, &shape, Spread::NORM));
    Checkpoint::new(Dialect::Gguf, metadata, tensors.into()).unwrap()
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let written = sample();
    let path = folder.path().join("model.gguf");
    written.save_gguf(&path).unwrap();
    let read = Checkpoint::open(&path).unwrap();
    assert_eq!(read.metadata, written.metadata);
    let whole = |tensor: &Tensor| {
        let bytes = tensor.read_rows(0..tensor.rows()).unwrap().to_vec();
        (tensor.name.clone(), tensor.format, tensor.shape.clone(), bytes)
    };
    assert!(read.tensors.iter().map(whole).eq(written.tensors.iter().map(whole)));
}

/// llama.cpp refuses a key of another type than it expects.
#[test]
fn a_copy_keeps_the_types_of_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("copy.gguf");
    let original = Checkpoint::open(&super::fixture_path("align-64.gguf")).unwrap();
    original.save_gguf(&path).unwrap();
    let copy = Checkpoint::open(&path).unwrap();
    assert!(original.number_types.values().any(|&id| id < 4));
    assert_eq!((copy.number_types, copy.metadata), (original.number_types, original.metadata));
}

#[test]
fn a_failed_write_leaves_the_folder_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let mut damaged = sample();
    let path = folder.path().join("model.gguf");
    fs::write(&path, "older").unwrap();
    damaged.tensors[1].storage = Arc::new(vec![0; 2 << 20]);
    for (path, cause) in [
        (&*path, "truncated"),
        (folder.path(), "not a plain file"),
        (&folder.path().join("no/a.gguf"), "exists"),
    ] {
        let error = damaged.save_gguf(path).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(fs::read(&path).unwrap(), b"older");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
