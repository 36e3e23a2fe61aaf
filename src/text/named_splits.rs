//! The byte-level pre-tokenizers that a GGUF file can name in `tokenizer.ggml.pre`.

use super::pre_tokenizer::{Splitter, Step};
use crate::error::{Result, error};

pub(super) struct NamedSplit {
    pub names: &'static [&'static str],
    /// Each splits the words of the one before.
    pub patterns: &'static [&'static str],
    pub prefers_whole_words: bool,
    /// Holds where the file does not say.
    pub wants_bos: bool,
    /// Text is put in Unicode's composed form first. Holds where the file does not say.
    pub composes: bool,
}

pub(super) const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

pub(super) const LLAMA3_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

const QWEN2_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

const QWEN35_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

const TEKKEN_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

const GPT4O_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

const DEEPSEEK3_WORDS: &str = concat!(
    r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

const fn split(names: &'static [&'static str], patterns: &'static [&'static str]) -> NamedSplit {
    NamedSplit { names, patterns, prefers_whole_words: false, wants_bos: false, composes: false }
}

pub(super) const NAMED_SPLITS: &[NamedSplit] = &[
    NamedSplit {
        prefers_whole_words: true,
        wants_bos: true,
        ..split(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"], &[LLAMA3_WORDS])
    },
    NamedSplit {
        prefers_whole_words: true,
        wants_bos: true,
        ..split(&["tekken", "pixtral"], &[TEKKEN_WORDS])
    },
    NamedSplit { prefers_whole_words: true, ..split(&["gpt-4o", "llama4"], &[GPT4O_WORDS]) },
    NamedSplit { prefers_whole_words: true, ..split(&["glm4"], &[LLAMA3_WORDS]) },
    NamedSplit { composes: true, ..split(&["qwen2", "deepseek-r1-qwen"], &[QWEN2_WORDS]) },
    NamedSplit { composes: true, ..split(&["qwen35"], &[QWEN35_WORDS]) },
    split(&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone"], &[r"\p{N}", GPT2_WORDS]),
    split(&["gpt-2", "phi-2", "mpt", "olmo", "exaone4", "roberta-bpe"], &[GPT2_WORDS]),
    NamedSplit { composes: true, ..split(&["modern-bert"], &[GPT2_WORDS]) },
    split(&["dbrx", "smaug-bpe", "chatglm-bpe"], &[LLAMA3_WORDS]),
    split(&["stablelm2", "hunyuan", "grok-2"], &[QWEN2_WORDS]),
    split(
        &["deepseek-v3", "hunyuan-dense"],
        &[r"\p{N}{1,3}", r"[\u4E00-\u9FA5\u3040-\u30FF]+", DEEPSEEK3_WORDS],
    ),
    split(
        &["deepseek-coder"],
        &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\u0800-\u9FA5\uAC00-\uD7FF]+", r"\p{N}"],
    ),
    split(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2_WORDS, "[0-9]{3}"]),
];

impl NamedSplit {
    pub fn named(name: Option<&str>) -> Result<&'static Self> {
        let is_named = |split: &&Self| name.is_some_and(|name| split.names.contains(&name));
        NAMED_SPLITS.iter().find(is_named).ok_or_else(|| {
            let problem = match name {
                Some(name) => format!("the pre-tokenizer `{name}` is unknown"),
                None => "the model does not name its pre-tokenizer".to_owned(),
            };
            let known: Vec<_> = NAMED_SPLITS.iter().map(|split| split.names[0]).collect();
            error!(
                Unsupported[PreTokenizer],
                "{problem}, and a wrong one degrades answers. Name the pre-tokenizer that \
                 the model was trained with: {}",
                known.join(", ")
            )
        })
    }

    pub fn steps(&self) -> Vec<Step> {
        let splits = self.patterns.iter().map(|pattern| built_in_split(pattern));
        splits.chain([Step::ByteLevel]).collect()
    }
}

pub(super) fn built_in_split(pattern: &'static str) -> Step {
    Step::Split(Splitter::new(pattern).expect("built-in patterns are valid"))
}

/// Starts a word at each `▁`.
pub(super) fn split_at_marks() -> Step {
    built_in_split("▁[^▁]*")
}

pub(super) fn override_does_not_apply() -> crate::Error {
    error!(
        InvalidRequest[PreTokenizer],
        "only a byte-level vocabulary takes a pre-tokenizer, and this model has another. Name none"
    )
}
