//! Splits text into the words that merges may not cross.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};
use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper};

use super::alphabet::{SPACE_MARK, to_byte_level};
use super::word_piece;
use crate::error::{Result, error};

/// One stage. Each takes the words of the one before.
pub(super) enum Step {
    Split(Splitter),
    /// Splits at white space, and drops it.
    Spaces,
    /// The same, and each punctuation mark is a word.
    SpacesAndPunctuation,
    /// Puts a space before a word that starts with none.
    LeadingSpace,
    ByteLevel,
    /// Writes spaces as `▁`.
    MarkSpaces(Prefix),
    /// Any other stage of a tokenizer.json.
    Library(PreTokenizerWrapper),
}

/// Which words get a `▁` if they start with none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prefix {
    Never,
    First,
    Always,
}

/// Runs `steps` on `text`, and passes each word to `emit`. `is_first` says that nothing precedes it.
pub(super) fn split_words(
    steps: &[Step],
    text: &str,
    mut is_first: bool,
    emit: &mut dyn FnMut(&str) -> Result<()>,
) -> Result<()> {
    let Some((step, later_steps)) = steps.split_first() else { return emit(text) };
    let starts_text = is_first;
    let mut pass_on = |word: &str| match word {
        "" => Ok(()),
        _ => split_words(later_steps, word, std::mem::take(&mut is_first), emit),
    };
    match step {
        Step::Split(splitter) => splitter.split(text, pass_on),
        Step::Spaces => text.split_whitespace().try_for_each(pass_on),
        Step::SpacesAndPunctuation => word_piece::split(text, pass_on),
        Step::LeadingSpace if text.starts_with(' ') => pass_on(text),
        Step::LeadingSpace => pass_on(&format!(" {text}")),
        Step::ByteLevel => pass_on(&to_byte_level(text)),
        Step::MarkSpaces(prefix) => {
            let mut marked = text.replace(' ', SPACE_MARK);
            let wants_prefix = *prefix == Prefix::Always || *prefix == Prefix::First && starts_text;
            if wants_prefix && !marked.starts_with(SPACE_MARK) {
                marked.insert_str(0, SPACE_MARK);
            }
            pass_on(&marked)
        }
        Step::Library(stage) => {
            let mut words = PreTokenizedString::from(text);
            stage.pre_tokenize(&mut words).map_err(|cause| {
                error!(Unsupported, "the pre-tokenizer failed ({cause}). Try a GGUF file of this model")
            })?;
            let words = words.get_splits(OffsetReferential::Normalized, OffsetType::Byte);
            words.into_iter().try_for_each(|(word, ..)| pass_on(word))
        }
    }
}

/// Makes a word of each match of a pattern, and of each gap between matches.
///
/// Nearly every family's pattern ends in a look-ahead, which needs a backtracking engine, and those
/// overflow on long runs. That ending is applied by hand here, so a finite automaton does the rest.
pub(super) struct Splitter(Regex);

/// A run of white space, less its last character if a word follows that could take it.
const SPACE_RUN_ENDING: &str = r"|\s+(?!\S)|\s+";

impl Splitter {
    /// `None` if the pattern is invalid or looks around in any other way.
    pub fn new(pattern: &str) -> Option<Self> {
        let patterns = match pattern.strip_suffix(SPACE_RUN_ENDING) {
            Some(words) => vec![words, r"\s+"],
            None => vec![pattern],
        };
        let syntax = syntax::Config::new().multi_line(true);
        Regex::builder().syntax(syntax).build_many(&patterns).ok().map(Self)
    }

    fn split(&self, text: &str, mut emit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut taken = 0;
        let mut searched = 0;
        while searched < text.len() {
            let rest = Input::new(text).range(searched..);
            // Most words start where the last one ended, and an anchored search needs no backward scan.
            let anchored = self.0.search(&rest.clone().anchored(Anchored::Yes));
            let Some(found) = anchored.or_else(|| self.0.search(&rest)) else { break };
            let start = found.start();
            let mut end = found.end();
            let is_space_run = found.pattern().as_usize() == 1;
            if is_space_run && end < text.len() && text.floor_char_boundary(end - 1) > start {
                end = text.floor_char_boundary(end - 1);
            }
            emit(&text[taken..start])?;
            emit(&text[start..end])?;
            taken = end;
            searched = if start < end { end } else { text.ceil_char_boundary(end + 1) };
        }
        emit(&text[taken..])
    }
}
