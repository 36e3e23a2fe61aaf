//! The text that `imatrix` and `perplexity` run a model over.

use std::path::PathBuf;

use anyhow::Result;
use sconce::{Corpus, EncodeOptions, EngineOptions, Model};

use crate::{WrongCall, text_file};

const DEFAULT_CHUNK: usize = 512;

#[derive(clap::Args)]
pub struct CorpusArgs {
    /// The text. It is cut into chunks of -c tokens [default: 512]
    #[arg(short, long, value_name = "TEXT")]
    pub file: Option<PathBuf>,
    /// Use only the first chunks; -1 for all
    #[arg(long, value_name = "N", allow_negative_numbers = true, default_value_t = -1)]
    chunks: i64,
    /// Read text such as <|im_end|> as the control token that it spells
    #[arg(long)]
    parse_special: bool,
}

impl CorpusArgs {
    pub fn read(&self, model: &Model, options: &EngineOptions) -> Result<Corpus> {
        let text = text_file::read(self.file.as_ref().ok_or(WrongCall("give the text with -f FILE"))?)?;
        let mut encoding = EncodeOptions::default();
        encoding.parse_special = self.parse_special;
        // llama.cpp drops the newline at a file's end.
        let tokens = model.tokenizer()?.encode(text.strip_suffix('\n').unwrap_or(&text), &encoding)?;
        Ok(self
            .cut(Corpus::new(tokens, options.context.unwrap_or(DEFAULT_CHUNK.min(model.context_length())))?))
    }

    pub fn cut(&self, mut corpus: Corpus) -> Corpus {
        corpus.truncate(usize::try_from(self.chunks).unwrap_or(usize::MAX));
        corpus
    }
}
