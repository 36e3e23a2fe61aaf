//! How a model turns a text into an embedding, or a pair of texts into a score.

use std::str::FromStr;

use crate::error::{Error, Result, error};
use crate::format::Metadata;
use crate::graph::Mask;

/// What its files say of that. The default is a plain decoder's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Retrieval {
    /// Of every text. Under [`Mask::Bidirectional`], a text must fit into one step.
    pub mask: Mask,
    pub pooling: Option<Pooling>,
    /// The most tokens of a text, where that is less than the model's context.
    pub most_tokens: Option<usize>,
    /// By name, what may go before a text, such as `query: `.
    pub prompts: Vec<(String, String)>,
    /// The name of the one that is used unless another is asked for.
    pub default_prompt: Option<String>,
    /// Whether a mean leaves out a prompt's tokens.
    pub skips_prompt: bool,
    pub score: Score,
}

/// How a row of [`crate::graph::Output::Scores`] becomes one number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Score {
    /// The first label's logit.
    #[default]
    Logit,
    /// The first label's probability among all.
    Probability,
}

/// Which tokens of a prompt make its embedding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The mean of all.
    Mean,
    /// The first, which llama.cpp calls `cls`.
    First,
    /// The last.
    Last,
}

impl FromStr for Pooling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "mean" => Ok(Self::Mean),
            "cls" | "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            _ => Err(error!(InvalidRequest, "`{text}` is no kind of pooling. Use mean, last or cls")),
        }
    }
}

impl Pooling {
    pub(super) fn declared(metadata: &Metadata, architecture: &str) -> Result<Option<Self>> {
        Ok(match metadata.get::<usize>(&format!("{architecture}.pooling_type"))? {
            Some(1) => Some(Self::Mean),
            Some(2) => Some(Self::First),
            Some(3) => Some(Self::Last),
            _ => None,
        })
    }
}
