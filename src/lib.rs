//! Sconce runs large language models on any GPU through WGSL, and on the CPU.

mod error;
mod format;
mod quant;
mod text;

pub use error::{Error, ErrorKind, Result};
pub use text::{EncodeOptions, Message, Tokenizer};
