//! Between text and token ids: the tokenizer, chat templates and streamed output.

mod added;
mod alphabet;
mod bpe;
mod end_tokens;
mod families;
mod from_folder;
mod from_gguf;
mod jinja;
mod pre_tokenizer;
mod side_files;
mod stream;
mod template;
#[cfg(test)]
mod tests;
mod tojson;
mod tokenizer;
mod tokenizer_json;
mod vocabulary;

pub(crate) use end_tokens::declared_end_tokens;
pub(crate) use stream::TextStream;
pub(crate) use template::ChatTemplate;
pub use template::Message;
pub use tokenizer::{EncodeOptions, Tokenizer};
