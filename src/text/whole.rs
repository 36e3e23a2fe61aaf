//! Whole texts and pairs of them, as models that embed or rerank take them: framed by special tokens, and cut to fit.

use super::Tokenizer;
use super::added::AddedToken;
use super::rerank_template::RerankTemplate;
use crate::error::{Result, error};

/// How two texts become one. The tokens before the first and after the second are those of a single text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Joint {
    /// Between the two.
    pub tokens: Vec<u32>,
    /// If the second text is of token type 1: how many of `tokens` are still of type 0.
    pub first_type: Option<usize>,
}

impl Tokenizer {
    /// The ids of a whole text, with the tokens that the model wants before and after it. It is cut short to give at
    /// `most` so many. As in transformers, text that spells a control token becomes that token.
    pub(crate) fn encode_truncated(&self, text: &str, most: Option<usize>) -> Result<Vec<u32>> {
        let room = room(most, self.frame_length())?;
        let ids = self.encode_start(text, room, |_, _| true)?;
        Ok(self.opening().into_iter().chain(ids).chain(self.closing).collect())
    }

    /// The ids of a query and a document for a reranker, and the index where token type 1 starts, or else their
    /// number. To give at `most` so many, the longer text is cut first; in a rerank template, the document.
    pub(crate) fn encode_pair(
        &self,
        first: &str,
        second: &str,
        most: Option<usize>,
    ) -> Result<(Vec<u32>, usize)> {
        if let Some(template) = &self.rerank_template {
            let ids = self.encode_templated(template, first, second, most)?;
            let length = ids.len();
            return Ok((ids, length));
        }
        let room = room(most, self.frame_length() + self.joint.tokens.len())?;
        let both = |most| -> Result<_> {
            Ok([self.encode_start(first, most, |_, _| true)?, self.encode_start(second, most, |_, _| true)?])
        };
        let mut texts = both(room)?;
        if texts.iter().all(|ids| ids.len() == room) {
            // Only their whole lengths tell which is the longer.
            texts = both(usize::MAX)?;
        }
        let [mut first, mut second] = texts;
        let (shorter, longer) =
            if first.len() > second.len() { (&mut second, &mut first) } else { (&mut first, &mut second) };
        shorter.truncate(room / 2);
        longer.truncate(room - shorter.len());

        let mut ids: Vec<_> = self.opening().into_iter().chain(first).collect();
        let second_type = self.joint.first_type.map(|count| ids.len() + count);
        ids.extend(self.joint.tokens.iter().copied().chain(second).chain(self.closing));
        let second_type = second_type.unwrap_or(ids.len());
        Ok((ids, second_type))
    }

    /// The template is encoded with the texts in it, as tokens may span their edges. Only its own control tokens count.
    fn encode_templated(
        &self,
        template: &RerankTemplate,
        query: &str,
        document: &str,
        most: Option<usize>,
    ) -> Result<Vec<u32>> {
        let filled = template.fill(query, document);
        let encode = |range: std::ops::Range<usize>, most| {
            let allows =
                |token: &AddedToken, offset| !token.is_structure() || !filled.is_given(range.start + offset);
            self.encode_start(&filled.text[range.clone()], most, allows)
        };
        let most = most.unwrap_or(usize::MAX);
        let whole = encode(0..filled.text.len(), most.saturating_add(1))?;
        if whole.len() <= most {
            return Ok(whole);
        }
        let before = encode(0..filled.document.start, most)?;
        let after = encode(filled.document.end..filled.text.len(), most)?;
        if before.len() + after.len() >= most {
            return Err(error!(
                ContextOverflow,
                "the query and the model's template leave no room for a document in {most} tokens. Shorten the query"
            ));
        }
        Ok([encode(0..filled.document.end, most - after.len())?, after].concat())
    }

    fn frame_length(&self) -> usize {
        self.opening().into_iter().chain(self.closing).count()
    }
}

/// What is left for text beside so many `special` tokens.
fn room(most: Option<usize>, special: usize) -> Result<usize> {
    let most = most.unwrap_or(usize::MAX);
    most.checked_sub(special).filter(|&room| room > 0).ok_or_else(|| {
        error!(
            ContextOverflow[Context],
            "a limit of {most} tokens leaves no room for text beside the model's {special} special ones. Raise it"
        )
    })
}
