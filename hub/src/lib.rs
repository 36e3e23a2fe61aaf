//! Which files of a hub repository a model's name means, for Sconce's command and its browser package.
//!
//! It is internal to those two, and its items may change in any release.
#![doc(hidden)]
#![allow(missing_docs, reason = "internal")]

pub mod gguf_models;
pub mod name;
pub mod selection;

/// Files' sizes by their paths in a repository.
pub type Sizes = std::collections::BTreeMap<String, u64>;

/// How much of a model is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Weights,
    Vocabulary,
}
