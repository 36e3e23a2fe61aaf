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

/// The letters that have case, as DeepSeek listed them.
const DEEPSEEK_LETTERS: &str = concat!(
    r"\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF",
    r"\u0370-\u0373\u0376-\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5",
    r"\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA",
    r"\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45",
    r"\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE",
    r"\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102",
    r"\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139",
    r"\u213C-\u213F\u2145-\u2149\u214E\u2183-\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2-\u2CF3",
    r"\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06",
    r"\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3",
    r"\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF",
    r"\U0001E900-\U0001E943]+"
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
    split(
        &["deepseek-llm"],
        &[
            r"[\r\n]",
            DEEPSEEK_LETTERS,
            r"\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+",
            r"\s+$",
            r"[\u0800-\u9FA5\uAC00-\uD7FF]+",
            r"\p{N}+",
        ],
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
