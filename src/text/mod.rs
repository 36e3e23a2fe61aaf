//! Between text and token ids: the tokenizer, chat templates, replies and grammars.

mod added;
mod alphabet;
mod bpe;
mod charsmap;
mod chat;
mod end_tokens;
mod from_folder;
mod from_gguf;
mod grammar;
mod infill;
mod named_splits;
mod normalizer;
mod post_processor;
mod pre_tokenizer;
mod reply;
mod rerank_template;
mod schema;
mod side_files;
mod stream;
mod surrogates;
mod template;
#[cfg(test)]
mod tests;
#[cfg(not(target_family = "wasm"))]
mod to_gguf;
mod tokenizer;
mod tokenizer_json;
mod unigram;
mod vocabulary;
mod whole;
mod word_model;
mod word_piece;

pub use chat::{Chat, Constraint, Message, ToolCall, ToolChoice};
pub(crate) use end_tokens::{declared_end_tokens, suppressed_tokens};
pub(crate) use grammar::{Grammar, Mask};
pub use infill::Infill;
pub use reply::ReasoningFormat;
#[cfg(any(test, fuzzing))]
pub(crate) use reply::fuzzing::REPLY_TARGET;
pub(crate) use reply::{Piece, ReplyFormat, ReplyStream};
pub use surrogates::replace_lone_surrogates;
pub(crate) use template::{ChatTemplate, Prompt as PromptText};
pub use template::{builtin_chat_template, builtin_chat_templates};
pub use tokenizer::{EncodeOptions, Tokenizer};
#[cfg(not(target_family = "wasm"))]
pub(crate) use {from_gguf::CHARSMAP, to_gguf::describe_tokenizer};
