//! Tells a model from a prompt, where one argument could be either.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path};

use crate::hub::ModelName;

/// With formats that Sconce cannot read, so that it gets to say so.
const EXTENSIONS: [&str; 8] =
    [".gguf", ".safetensors", ".ggml", ".bin", ".pt", ".pth", ".onnx", ".llamafile"];
/// Names in Ollama's library that need no version.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "codegemma", "codellama", "codestral", "command-r", "deepseek", "devstral", "embeddinggemma", "gemma", "gpt-oss",
    "llava", "magistral", "medgemma", "ministral", "mistral", "mixtral", "nomic-embed", "olmo", "qwen", "qwq", "smollm",
    "starcoder", "tinyllama",
];
/// Ordinary words, until a version follows.
const VERSIONED_NAMES: &[&str] =
    &["dolphin", "falcon", "glm", "gpt", "granite", "hermes", "lfm", "llama", "nemotron", "phi"];

pub fn looks_like_model(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    let is_one_word = !word.contains(char::is_whitespace);
    holds_model(Path::new(word))
        || is_one_word && (is_path(&lower, Path::new(word)) || is_remote(word) || is_short_name(&lower))
}

fn holds_model(path: &Path) -> bool {
    let has_extension = |name: &str| EXTENSIONS.iter().any(|extension| name.ends_with(extension));
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flatten().any(|entry| has_extension(&entry.file_name().to_string_lossy()));
    }
    // Ollama's blobs have no extension.
    let mut magic = [0; 4];
    path.is_file()
        && (has_extension(&path.to_string_lossy())
            || File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"GGUF")
}

/// One that holds no model is likelier to be mistyped than to be a question.
fn is_path(lower: &str, path: &Path) -> bool {
    let mut parts = path.components();
    let starts_in_folder = |first: Component| first.as_os_str() == "~" || Path::new(&first).is_dir();
    EXTENSIONS.iter().any(|extension| lower.ends_with(extension))
        || parts.next().is_some_and(starts_in_folder) && parts.count() > usize::from(path.has_root())
}

/// A URL, or `owner/name`. `1/2` is neither.
fn is_remote(word: &str) -> bool {
    ["https://", "http://"].iter().any(|scheme| word.starts_with(scheme))
        || word.parse::<ModelName>().is_ok() && word.contains(|letter: char| letter.is_ascii_alphabetic())
}

/// Such as `llama3.2`, `mistral`, `orca:latest` or `vicuna-7b`. If no model here has that name, the error must say so.
fn is_short_name(lower: &str) -> bool {
    let is_version = |rest: &str| rest.trim_start_matches('-').starts_with(|it: char| it.is_ascii_digit());
    let is_variant = |rest: &str| rest.is_empty() || is_version(rest) || rest.starts_with(['-', ':']);
    let is_size = |part: &str| {
        part.strip_suffix(['b', 'm'])
            .is_some_and(|number| is_version(number) && number.parse::<f32>().is_ok())
    };
    let is_plain = lower.starts_with(char::is_alphabetic)
        && lower.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.:".contains(letter));
    is_plain
        && (NAMES.iter().filter_map(|name| lower.strip_prefix(name)).any(is_variant)
            || VERSIONED_NAMES.iter().filter_map(|name| lower.strip_prefix(name)).any(is_version)
            || lower.ends_with(":latest")
            || lower.split(['-', '_', ':']).skip(1).any(is_size))
}

#[cfg(test)]
mod tests {
    use super::looks_like_model;

    #[test]
    fn files_hub_names_and_short_names_are_models() {
        let words = "m.gguf M.GGUF ./typo ../typo ~/models/m src/a/b owner/name owner/name:Q8_0 hf.co/owner/name \
                     llama3.2 llama3.2:1b qwen3:8b qwen2.5-coder gemma3n mistral phi4 gpt-oss:20b deepseek-r1 \
                     orca:latest vicuna-7b SmolLM2-135M-Instruct ../tests/fixtures/models/llama2/folder \
                     model.bin gpt2 https://huggingface.co/owner/name/tree/main";
        for word in words.split(' ') {
            assert!(looks_like_model(word), "{word}");
        }
    }

    #[test]
    fn ordinary_words_are_prompts() {
        let words = "Hi Hello. Why? llama granite philosophy 1/2 3.14 10:30 5m H2O python3.11 node.js src . ... / \
                     /help Cargo.toml well-known Note: 你好 <end>";
        for word in words.split(' ').chain(["", "What is model.gguf", "llama3.2 or qwen3"]) {
            assert!(!looks_like_model(word), "{word}");
        }
    }
}
