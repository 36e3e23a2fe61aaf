//! Whole texts, as a model embeds or scores them.

use super::{EncodeOptions, Tokenizer};
use crate::error::{Result, error};

impl Tokenizer {
    /// With the model's special tokens, which cutting it to the `most` tokens keeps.
    pub(crate) fn encode_truncated(&self, text: &str, most: Option<usize>) -> Result<Vec<u32>> {
        let mut ids = self.encode(text, &EncodeOptions::default())?;
        let closing = self.closing_token();
        ids.pop_if(|last| Some(*last) == closing);
        ids.truncate(most.unwrap_or(usize::MAX).saturating_sub(closing.iter().len()));
        ids.extend(closing);
        Ok(ids)
    }

    /// Also gives where the tokens of type 1 start.
    pub(crate) fn encode_pair(&self, _: &str, _: &str, _: Option<usize>) -> Result<(Vec<u32>, usize)> {
        Err(error!(Unsupported, "this model's tokenizer cannot join two texts. Use a reranker"))
    }
}
