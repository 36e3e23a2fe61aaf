//! How a model turns a text into an embedding, or a pair of texts into a score.

use std::str::FromStr;

use super::name::Name;
use super::settings::Settings;
use crate::error::{Error, Result, error};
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
    pub reranker: Option<Reranker>,
    pub score: Score,
}

/// What a reranker's tokenizer needs to know.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reranker {
    /// The family's text around `{query}` and `{document}`, for a checkpoint that has none.
    pub template: Option<&'static str>,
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
    /// Each token has an embedding of its own, which is not scaled. An encoder needs
    /// [`EngineOptions::scored_tokens`](crate::EngineOptions::scored_tokens) for the whole text.
    None,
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
    pub(super) fn gguf_number(self) -> usize {
        match self {
            Self::None => 0,
            Self::Mean => 1,
            Self::First => 2,
            Self::Last => 3,
        }
    }

    /// A GGUF key's, where 0 stands for none.
    pub(super) fn from_gguf(settings: &Settings<'_>, name: Name<'_>) -> Result<Option<Self>> {
        let Some(number) = settings.size_unless_zero(name)? else { return Ok(None) };
        let found =
            [Self::Mean, Self::First, Self::Last].into_iter().find(|pooling| pooling.gguf_number() == number);
        found.map(Some).ok_or_else(|| {
            error!(
                Unsupported,
                "the model's `{}` is {number}, which is no pooling that Sconce knows. Use a model with mean, cls or last",
                settings.shown(name)
            )
        })
    }
}
