//! WordPiece, and BERT's ways to normalize and split text for it.
//!
//! Its vocabulary is spelled as in GGUF: a piece that starts a word has `▁` before it, and one that continues a word
//! has no `##`. It then decodes like SentencePiece's.

use tokenizers::normalizers::BertNormalizer;
use unicode_categories::UnicodeCategories;
use unicode_normalization_alignments::UnicodeNormalization;

use super::alphabet::SPACE_MARK;
use super::vocabulary::Vocabulary;
use crate::Result;

pub(super) const USUAL_LONGEST_WORD: usize = 100;

pub(super) struct WordPiece {
    pub unknown: u32,
    /// In characters. A longer word is unknown.
    pub longest_word: usize,
}

impl WordPiece {
    /// Takes the longest piece again and again. A word with a part that no piece covers is unknown as a whole.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, marked: &mut String, ids: &mut Vec<u32>) {
        if word.len() > self.longest_word && word.chars().count() > self.longest_word {
            return ids.push(self.unknown);
        }
        marked.clear();
        marked.extend([SPACE_MARK, word]);
        let before = ids.len();
        let mut start = 0;
        while start < marked.len() {
            let rest = &marked[start..];
            // The text's own `▁` does not start a word.
            let is_own_mark = start > 0 && rest.starts_with(SPACE_MARK);
            let longest = if is_own_mark { SPACE_MARK.len() } else { vocabulary.longest() };
            let shortest = if start == 0 { SPACE_MARK.len() + 1 } else { 1 };
            let mut lengths = (shortest..=longest.min(rest.len())).rev();
            let piece = lengths.find_map(|length| Some((vocabulary.plain_id(rest.get(..length)?)?, length)));
            let Some((id, length)) = piece else {
                ids.truncate(before);
                return ids.push(self.unknown);
            };
            ids.push(id);
            start += length;
        }
    }
}

/// A token of tokenizer.json, where `prefix` marks those that continue a word, in this module's spelling.
pub(super) fn respell(token: &str, prefix: &str) -> String {
    token.strip_prefix(prefix).map_or_else(|| [SPACE_MARK, token].concat(), str::to_owned)
}

/// Drops white space, and makes a word of each punctuation mark.
pub(super) fn split(text: &str, mut emit: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let is_punctuation = |letter: char| {
        if letter.is_ascii() { letter.is_ascii_punctuation() } else { letter.is_punctuation() }
    };
    for run in text.split_whitespace() {
        let mut taken = 0;
        for (start, mark) in run.match_indices(is_punctuation) {
            emit(&run[taken..start])?;
            emit(mark)?;
            taken = start + mark.len();
        }
        emit(&run[taken..])?;
    }
    Ok(())
}

pub(super) fn normalize(options: &BertNormalizer, text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            _ if options.clean_text && is_noise(letter) => {}
            _ if options.clean_text && letter.is_whitespace() => cleaned.push(' '),
            _ if options.handle_chinese_chars && is_ideograph(letter) => cleaned.extend([' ', letter, ' ']),
            _ => cleaned.push(letter),
        }
    }
    if options.strip_accents.unwrap_or(options.lowercase) && !cleaned.is_ascii() {
        let decomposed = cleaned.nfd().map(|(letter, _)| letter);
        cleaned = decomposed.filter(|letter| letter.is_ascii() || !letter.is_mark_nonspacing()).collect();
    }
    if options.lowercase { super::normalizer::lowercase(cleaned) } else { cleaned }
}

fn is_noise(letter: char) -> bool {
    match letter {
        '\t' | '\n' | '\r' | ' '..='~' => false,
        _ => letter == char::REPLACEMENT_CHARACTER || letter.is_other(),
    }
}

/// The blocks that the `tokenizers` crate takes for Chinese, which leave out the start of extension E.
fn is_ideograph(letter: char) -> bool {
    let is_basic =
        matches!(letter, '\u{3400}'..='\u{4DBF}' | '\u{4E00}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}');
    let is_extension = matches!(letter, '\u{20000}'..='\u{2A6DF}' | '\u{2A700}'..='\u{2B81F}');
    is_basic || is_extension || matches!(letter, '\u{2B920}'..='\u{2CEAF}' | '\u{2F800}'..='\u{2FA1F}')
}
