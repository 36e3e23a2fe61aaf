//! Turns generated tokens into text as they arrive.

use super::Tokenizer;

/// Emits whole characters, and nothing that a stop string could still claim.
pub(crate) struct TextStream {
    stops: Vec<String>,
    /// Whether any text, the prompt's included, came before the next token.
    has_text: bool,
    /// The start of a character whose other bytes have not arrived.
    partial_character: Vec<u8>,
    /// Text that may be the start of a stop string.
    held: String,
    stopped: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Piece {
    pub text: String,
    /// A stop string follows `text`. It is left out, and so is everything after it.
    pub stopped: bool,
}

impl TextStream {
    pub fn new(tokenizer: &Tokenizer, prompt: &[u32], stops: &[String]) -> Self {
        Self {
            stops: stops.iter().filter(|stop| !stop.is_empty()).cloned().collect(),
            has_text: prompt.iter().any(|&id| tokenizer.is_text(id)),
            partial_character: Vec::new(),
            held: String::new(),
            stopped: false,
        }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Piece {
        if self.stopped || !tokenizer.is_text(token) {
            return Piece { text: String::new(), stopped: self.stopped };
        }
        let mut bytes = std::mem::take(&mut self.partial_character);
        tokenizer.append_bytes(token, &mut self.has_text, &mut bytes);
        self.partial_character = bytes.split_off(bytes.len() - partial_character_len(&bytes));
        self.held.push_str(&String::from_utf8_lossy(&bytes));

        if let Some(start) = self.first_stop() {
            self.stopped = true;
            self.held.truncate(start);
            self.partial_character.clear();
        }
        let ready = if self.stopped { self.held.len() } else { self.possible_stop() };
        Piece { text: self.held.drain(..ready).collect(), stopped: self.stopped }
    }

    /// The text that was held back, once no more tokens will come.
    pub fn finish(&mut self) -> String {
        let partial_character = std::mem::take(&mut self.partial_character);
        std::mem::take(&mut self.held) + &String::from_utf8_lossy(&partial_character)
    }

    /// Where the stop that is complete soonest starts, which does not depend on how tokens cut the text.
    fn first_stop(&self) -> Option<usize> {
        let find = |stop: &String| self.held.find(stop).map(|start| (start + stop.len(), start));
        self.stops.iter().filter_map(find).min().map(|(_, start)| start)
    }

    /// Where the longest ending that could grow into a stop starts.
    fn possible_stop(&self) -> usize {
        let begins_stop =
            |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        self.held.char_indices().map(|(start, _)| start).find(begins_stop).unwrap_or(self.held.len())
    }
}

/// How many bytes at the end could still become a character.
fn partial_character_len(bytes: &[u8]) -> usize {
    let ending = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut_short = std::str::from_utf8(ending).is_err_and(|error| error.error_len().is_none());
    if is_cut_short { ending.len() } else { 0 }
}
