//! Prompts that ask for the text between a prefix and a suffix.

use super::Tokenizer;
use super::added::AddedToken;
use super::tokenizer::check_length;
use super::vocabulary::Vocabulary;
use crate::error::{Result, error};
use crate::format::Metadata;

/// A gap in a file, for [`Model::infill_prompt`](crate::Model::infill_prompt). All of it is read as plain text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Infill {
    /// The text before the gap.
    pub prefix: String,
    /// The text after it.
    pub suffix: String,
    /// The start of the gap, where it is written already.
    pub middle: String,
    /// Other files that may help: the name and the text of each.
    pub files: Vec<(String, String)>,
    /// As [`crate::EncodeOptions::context`].
    pub context: Option<usize>,
}

/// GGUF's keys for a token, between `tokenizer.ggml.` and `_token_id`, and its usual spellings.
struct Marker {
    keys: &'static [&'static str],
    spellings: &'static [&'static str],
}

const PREFIX: Marker = Marker {
    keys: &["fim_pre", "prefix"],
    spellings: &[
        "<|fim_prefix|>",
        "<fim-prefix>",
        "<fim_prefix>",
        "<｜fim▁begin｜>",
        "<PRE>",
        "▁<PRE>",
        "<|code_prefix|>",
        "<|prefix|>",
    ],
};
const SUFFIX: Marker = Marker {
    keys: &["fim_suf", "suffix"],
    spellings: &[
        "<|fim_suffix|>",
        "<fim-suffix>",
        "<fim_suffix>",
        "<｜fim▁hole｜>",
        "<SUF>",
        "▁<SUF>",
        "<|code_suffix|>",
        "<|suffix|>",
    ],
};
const MIDDLE: Marker = Marker {
    keys: &["fim_mid", "middle"],
    spellings: &[
        "<|fim_middle|>",
        "<fim-middle>",
        "<fim_middle>",
        "<｜fim▁end｜>",
        "<MID>",
        "▁<MID>",
        "<|code_middle|>",
        "<|middle|>",
    ],
};
const PADDING: Marker =
    Marker { keys: &["fim_pad"], spellings: &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>"] };
const REPOSITORY: Marker = Marker {
    keys: &["fim_rep"],
    spellings: &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"],
};
const SEPARATOR: Marker = Marker { keys: &["fim_sep"], spellings: &["<|file_sep|>"] };

// What llama-server writes, so that an editor gets the same completions from both.
const PROJECT_NAME: &str = "myproject\n";
const FILE_NAME: &str = "filename\n";
const WITHOUT_SEPARATOR: &str = "\n\n--- snippet ---\n\n";

impl Marker {
    fn find(&self, metadata: &Metadata, vocabulary: &Vocabulary) -> Option<u32> {
        // Converters write "none" as -1, signed or not.
        let declared = |key: &&str| metadata.get::<u32>(&format!("tokenizer.ggml.{key}_token_id")).ok()?;
        let spelled = self.spellings.iter().filter_map(|text| vocabulary.id(text));
        self.keys.iter().filter_map(declared).chain(spelled).find(|&id| vocabulary.get(id).is_some())
    }
}

#[derive(Clone, Copy)]
pub(super) struct InfillTokens {
    prefix: u32,
    suffix: u32,
    middle: u32,
    padding: Option<u32>,
    repository: Option<u32>,
    separator: Option<u32>,
}

impl InfillTokens {
    pub fn find(metadata: &Metadata, vocabulary: &Vocabulary) -> Option<Self> {
        let find = |marker: Marker| marker.find(metadata, vocabulary);
        Some(Self {
            prefix: find(PREFIX)?,
            suffix: find(SUFFIX)?,
            middle: find(MIDDLE)?,
            padding: find(PADDING),
            repository: find(REPOSITORY),
            separator: find(SEPARATOR),
        })
    }

    /// With these a model goes on to another file, so the gap is filled.
    pub fn ends(self) -> impl Iterator<Item = u32> {
        [self.padding, self.repository, self.separator].into_iter().flatten()
    }

    pub fn all(self) -> impl Iterator<Item = u32> {
        [self.prefix, self.suffix, self.middle].into_iter().chain(self.ends())
    }
}

impl Tokenizer {
    pub(crate) fn can_infill(&self) -> bool {
        self.infill.is_some()
    }

    pub(crate) fn encode_infill(&self, infill: &Infill) -> Result<Vec<u32>> {
        let tokens = self.infill.ok_or_else(|| {
            error!(
                Unsupported,
                "this model cannot fill in the middle, as its vocabulary has no tokens for a prefix, a suffix and a \
                 middle. Use a model that was trained for that, such as Qwen2.5-Coder or Granite"
            )
        })?;
        let mut ids = vec![];
        let mut push = |marker: Option<u32>, text: &str| {
            ids.extend(marker);
            ids.extend(
                self.encode_where(text, infill.context, |token: &AddedToken, _| !token.is_structure())?,
            );
            check_length(ids.len(), infill.context)
        };
        if tokens.repository.is_some() {
            push(tokens.repository, PROJECT_NAME)?;
        }
        for (name, text) in &infill.files {
            match tokens.separator {
                Some(_) => push(tokens.separator, &format!("{name}\n"))?,
                None => push(None, WITHOUT_SEPARATOR)?,
            }
            push(None, text)?;
        }
        if tokens.separator.is_some() {
            push(tokens.separator, FILE_NAME)?;
        }
        push(self.opening(), "")?;
        push(Some(tokens.prefix), &infill.prefix)?;
        push(None, &infill.middle)?;
        push(Some(tokens.suffix), &infill.suffix)?;
        push(Some(tokens.middle), "")?;
        Ok(ids)
    }
}
