//! What a conversion is asked for.

use std::path::PathBuf;
use std::str::FromStr;

use crate::Adapter;
use crate::error::{Error, Result, error};
use crate::quant::{Format, Quantization};

/// What decides the tensors' formats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A named mix.
    Mix(Quantization),
    /// The least measured error within so many bytes of files.
    Size(u64),
}

/// How to convert a model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// What decides the formats that the options below leave open.
    pub target: Target,
    /// An importance matrix, in llama.cpp's GGUF layout or its older one.
    pub imatrix: Option<PathBuf>,
    /// Regular expressions, each with the type of the matrices in whose GGUF name it is found. The first wins.
    pub tensor_types: Vec<(String, TensorType)>,
    /// The type of the output head, and of an embedding that is tied to it.
    pub output_type: Option<TensorType>,
    /// The type of the token embeddings.
    pub embedding_type: Option<TensorType>,
    /// Gives every matrix the format that the mix is named after.
    pub pure: bool,
    /// Accepts tensors that are already quantized, at a further loss.
    pub allow_requantize: bool,
    /// By default, one for each processor.
    pub threads: Option<usize>,
    /// Splits the output into shards of at most so many bytes of tensors.
    pub split_bytes: Option<u64>,
    /// Splits the output into shards of at most so many tensors.
    pub split_tensors: Option<usize>,
    /// Splits the output where the input is split.
    pub keep_split: bool,
    /// The name to record for a folder's pre-tokenizer, in place of the one that behaves like it.
    pub pre_tokenizer: Option<String>,
    /// Converts a folder with settings that Sconce does not apply, and leaves them out. A GGUF file keeps all its own.
    pub ignore_unknown_settings: bool,
    /// LoRA adapters to merge into the weights, each at its scale.
    pub adapters: Vec<Adapter>,
    /// Whether a folder's tower for images is written too, as `mmproj-NAME.gguf`. On by default.
    pub projector: bool,
}

impl QuantizeOptions {
    /// One file, with nothing but `target` to decide its formats.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            imatrix: None,
            tensor_types: vec![],
            output_type: None,
            embedding_type: None,
            pure: false,
            allow_requantize: false,
            threads: None,
            split_bytes: None,
            split_tensors: None,
            keep_split: false,
            pre_tokenizer: None,
            ignore_unknown_settings: false,
            adapters: vec![],
            projector: true,
        }
    }
}

/// The format of one tensor, parsed from its name, such as `q6_k`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TensorType(pub(super) Format);

impl FromStr for TensorType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Format::writable().find(|format| format.name().eq_ignore_ascii_case(name)).map(Self).ok_or_else(
            || {
                let names: Vec<_> = Format::writable().map(Format::name).collect();
                error!(
                    InvalidRequest,
                    "cannot write tensors of type `{name}`. Choose one of {}",
                    names.join(", ")
                )
            },
        )
    }
}
