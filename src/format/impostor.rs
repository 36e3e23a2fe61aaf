//! Recognizes what people end up with in place of a model file.

use super::Storage;
use crate::error::{Error, Result, error};

pub(super) const CONVERT_PICKLE: &str =
    "Use the model's safetensors or GGUF release, or save it again with transformers' `save_pretrained`";

/// The bytes that the other functions here judge by.
pub(super) fn head(file: &dyn Storage) -> Result<Vec<u8>> {
    Ok(file.read(0..file.size().min(256))?.into_owned())
}

/// Explains a file that a failed download or clone left behind.
pub(super) fn failed_download(head: &[u8]) -> Option<Error> {
    let text = head.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(head).trim_ascii_start().to_ascii_lowercase();
    let starts_with_any = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start.as_bytes()));
    let message = if head.is_empty() {
        "the file is empty. Download it again"
    } else if head.iter().all(|&byte| byte == 0) {
        "the file starts with zeros, as an incomplete download does. Download it again"
    } else if starts_with_any(&["<!doctype", "<html", "<head", "<body", "<!--", "<?xml"]) {
        "this is a web page (HTML), not the file itself. Download it again from its direct link \
         (on Hugging Face `/resolve/`, not `/blob/`), signed in if the model is gated"
    } else if starts_with_any(&["version https://git-lfs"]) {
        "this is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository"
    } else {
        return None;
    };
    Some(error!(InvalidModel, "{message}"))
}

pub(super) fn is_safetensors(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// Explains a file in another format that models come in.
pub(super) fn other_format(head: &[u8]) -> Option<Error> {
    Some(match head {
        [b'G', b'G', b'U', b'F', ..] => {
            error!(InvalidModel, "this is a GGUF file. Give it a name that ends in .gguf, and name that")
        }
        _ if is_safetensors(head) => error!(
            InvalidModel,
            "this is a lone safetensors file, not GGUF. Name the folder that holds it, \
             with the model's config.json and tokenizer.json"
        ),
        [b'P', b'K', 3, 4, ..] => error!(
            Unsupported,
            "this is a zip archive, as PyTorch checkpoints are, which Sconce does not read. {CONVERT_PICKLE}"
        ),
        [0x80, 2..=5, ..] => {
            error!(Unsupported, "this is a Python pickle, which Sconce does not read. {CONVERT_PICKLE}")
        }
        _ if [b"lmgg", b"fmgg", b"tjgg", b"algg"].iter().any(|magic| head.starts_with(*magic)) => {
            error!(Unsupported, "this is the old GGML format, which GGUF replaced. Download a GGUF release")
        }
        _ => return None,
    })
}
