//! The text that a decoder, as a reranker, wants around a query and a document.

use std::ops::Range;

use super::{Chat, ChatTemplate, Message, Tokenizer};
use crate::error::{Result, ensure, error};
use crate::format::{Checkpoint, Dialect};
use crate::model::Reranker;

pub(super) const GGUF_KEY: &str = "tokenizer.chat_template.rerank";
const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

/// Holds [`QUERY`] at least once, and [`DOCUMENT`] exactly once.
pub(super) struct RerankTemplate(pub String);

pub(super) struct Filled {
    pub text: String,
    pub document: Range<usize>,
    queries: Vec<Range<usize>>,
}

impl RerankTemplate {
    fn new(source: &str) -> Option<Self> {
        (source.contains(QUERY) && source.matches(DOCUMENT).count() == 1).then(|| Self(source.into()))
    }

    pub fn fill(&self, query: &str, document: &str) -> Filled {
        let mut filled = Filled { text: String::new(), document: 0..0, queries: vec![] };
        for (index, side) in self.0.split(DOCUMENT).enumerate() {
            if index > 0 {
                filled.document = append(&mut filled.text, document);
            }
            for (index, own) in side.split(QUERY).enumerate() {
                if index > 0 {
                    filled.queries.push(append(&mut filled.text, query));
                }
                filled.text += own;
            }
        }
        filled
    }
}

fn append(text: &mut String, part: &str) -> Range<usize> {
    text.push_str(part);
    text.len() - part.len()..text.len()
}

impl Filled {
    /// Whether the character before `offset` is the query's or the document's.
    pub fn is_given(&self, offset: usize) -> bool {
        self.queries.iter().chain([&self.document]).any(|range| range.contains(&(offset - 1)))
    }
}

impl Tokenizer {
    /// If it is a reranker's, pairs go into the checkpoint's template, or else into the family's.
    pub(crate) fn for_reranker(
        mut self,
        checkpoint: &Checkpoint,
        reranker: Option<Reranker>,
    ) -> Result<Self> {
        let Some(Reranker { template: usual }) = reranker else { return Ok(self) };
        let own = match checkpoint.dialect {
            Dialect::Gguf => checkpoint.metadata.get(GGUF_KEY)?.map(stated).transpose()?,
            Dialect::HuggingFace => from_chat_template(checkpoint, &self)?,
        };
        self.rerank_template = own.or(usual.and_then(RerankTemplate::new));
        Ok(self)
    }
}

fn stated(source: &str) -> Result<RerankTemplate> {
    RerankTemplate::new(source).ok_or_else(|| {
        error!(
            InvalidModel,
            "the model's `{GGUF_KEY}` does not have a {QUERY} and one {DOCUMENT}. Download or convert it again"
        )
    })
}

/// As sentence-transformers renders a pair. A template for conversations has no place for these roles.
fn from_chat_template(folder: &Checkpoint, tokenizer: &Tokenizer) -> Result<Option<RerankTemplate>> {
    let metadata = &folder.metadata;
    let instruction: Option<&str> =
        match metadata.get::<&str>("config_sentence_transformers.default_prompt_name")? {
            Some(name) => metadata.get(&format!("config_sentence_transformers.prompts.{name}"))?,
            None => None,
        };
    let instruction = instruction.filter(|text| !text.is_empty()).map(Message::system);
    let has_instruction = instruction.is_some();
    let pair = [Message::new("query", QUERY), Message::new("document", DOCUMENT)];
    let mut chat = Chat::new(instruction.into_iter().chain(pair).collect());
    chat.add_generation_prompt = metadata
        .get("sentence_bert_config.processing_kwargs.chat_template.add_generation_prompt")?
        == Some(true);
    let template = ChatTemplate::from_checkpoint(folder, None)?;
    // One that raises an error at these roles has no place for them either.
    let rendered = template.and_then(|template| template.render(tokenizer, &chat).ok());
    let own = rendered.and_then(|rendered| RerankTemplate::new(&rendered.text));
    ensure!(
        own.is_some() || !has_instruction,
        Unsupported,
        "this reranker has a default prompt, and no chat template with a place for it, a query and a document. Remove \
         `default_prompt_name` from config_sentence_transformers.json, and put the prompt before each query"
    );
    Ok(own)
}
