//! Between text and token ids: the tokenizer, chat templates, replies and grammars.

mod added;
mod alphabet;
mod bpe;
mod chat;
mod end_tokens;
mod families;
mod from_folder;
mod from_gguf;
mod grammar;
mod normalizer;
mod pre_tokenizer;
mod reply;
mod schema;
mod side_files;
mod stream;
mod surrogates;
mod template;
#[cfg(test)]
mod tests;
mod texts;
#[cfg(not(target_family = "wasm"))]
mod to_gguf;
mod tokenizer;
mod tokenizer_json;
mod vocabulary;

pub use chat::{Chat, Constraint, Message, ToolCall, ToolChoice};
pub(crate) use end_tokens::{declared_end_tokens, suppressed_tokens};
pub(crate) use grammar::{Grammar, Mask};
#[cfg(any(test, fuzzing))]
pub(crate) use reply::fuzzing::REPLY_TARGET;
pub(crate) use reply::{Piece, ReplyFormat, ReplyStream};
pub use surrogates::replace_lone_surrogates;
pub(crate) use template::ChatTemplate;
#[cfg(not(target_family = "wasm"))]
pub(crate) use to_gguf::describe_tokenizer;
pub use tokenizer::{EncodeOptions, Tokenizer};
