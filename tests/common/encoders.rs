//! The tiny encoders and sentence-transformers' answers, for the tests of the server and the command.

use std::path::{Path, PathBuf};

use serde_json::Value;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/encoders")
}

fn read(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn folder(model: &str) -> PathBuf {
    root().join(model).join("folder")
}

/// `texts`, and a `long_text` that no model takes whole.
pub fn samples() -> Value {
    read(root().join("samples.json"))
}

/// A row for each text in `plain` and `prompted`, and for the long one in `truncated`; a reranker's `query`.
pub fn answers(model: &str) -> Value {
    read(root().join(model).join("answers.json"))
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close && found.len() == expected.len(), "{found:?}, not {expected:?}");
}

/// `reply` has OpenAI's shape. With `dimensions`, the expected rows are cut and scaled to length 1.
#[track_caller]
pub fn assert_embeddings(reply: &Value, expected: &Value, dimensions: Option<usize>) {
    let data = reply["data"].as_array().unwrap();
    let expected = expected.as_array().unwrap();
    assert_eq!(data.len(), expected.len());
    for (index, (entry, row)) in data.iter().zip(expected).enumerate() {
        let mut row = numbers(row);
        row.truncate(dimensions.unwrap_or(usize::MAX));
        let length = row.iter().map(|value| value * value).sum::<f64>().sqrt();
        assert_eq!(entry["index"], index);
        assert_close(&numbers(&entry["embedding"]), &Vec::from_iter(row.iter().map(|value| value / length)));
    }
}

/// `results` are the `count` best of the expected rows, best first, with their scores in the field `name`.
#[track_caller]
pub fn assert_ranking(results: &Value, name: &str, expected: &Value, count: usize) {
    let mut ranking: Vec<_> = expected.as_array().unwrap().iter().flat_map(numbers).enumerate().collect();
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    assert_eq!(results.as_array().unwrap().len(), count);
    for (result, (index, score)) in results.as_array().unwrap().iter().zip(ranking) {
        assert_eq!(result["index"], index, "{results}");
        assert_close(&[result[name].as_f64().unwrap()], &[score]);
    }
}
