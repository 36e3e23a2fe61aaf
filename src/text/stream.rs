//! Turns generated tokens into text as they arrive.

use super::Tokenizer;

/// Emits whole characters.
pub(super) struct Characters {
    /// Whether any text, the prompt's included, came before the next token.
    has_text: bool,
    /// The start of a character whose other bytes have not arrived.
    partial: Vec<u8>,
}

impl Characters {
    pub fn new(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        Self { has_text: prompt.iter().any(|&id| tokenizer.is_text(id)), partial: Vec::new() }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> String {
        let mut bytes = std::mem::take(&mut self.partial);
        tokenizer.append_bytes(token, &mut self.has_text, &mut bytes);
        self.partial = bytes.split_off(bytes.len() - partial_character_len(&bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.partial)).into_owned()
    }
}

/// How many bytes at the end could still become a character.
fn partial_character_len(bytes: &[u8]) -> usize {
    let ending = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut_short = std::str::from_utf8(ending).is_err_and(|error| error.error_len().is_none());
    if is_cut_short { ending.len() } else { 0 }
}

/// Emits nothing that a stop string could still claim.
pub(super) struct Stops {
    stops: Vec<String>,
    /// Text that may be the start of a stop string.
    held: String,
    met: Option<usize>,
}

impl Stops {
    pub fn new(stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stops, held: String::new(), met: None }
    }

    pub fn push(&mut self, text: &str) -> String {
        self.held.push_str(text);
        if let Some((start, index)) = self.first_stop() {
            self.met = Some(index);
            self.held.truncate(start);
            return self.release();
        }
        let ready = self.possible_stop();
        self.held.drain(..ready).collect()
    }

    /// The text that was held back.
    pub fn release(&mut self) -> String {
        std::mem::take(&mut self.held)
    }

    pub fn met(&self) -> Option<&str> {
        self.met.map(|index| self.stops[index].as_str())
    }

    /// The start and index of the stop that is complete soonest, which does not depend on how tokens cut the text.
    fn first_stop(&self) -> Option<(usize, usize)> {
        let find = |(index, stop): (usize, &String)| {
            self.held.find(stop).map(|start| (start + stop.len(), start, index))
        };
        self.stops.iter().enumerate().filter_map(find).min().map(|(_, start, index)| (start, index))
    }

    /// Where the longest ending that could grow into a stop starts.
    fn possible_stop(&self) -> usize {
        let begins_stop =
            |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        self.held.char_indices().map(|(start, _)| start).find(begins_stop).unwrap_or(self.held.len())
    }
}
