//! Reads a reply, as it streams, into reasoning, content and tool calls.

mod calls;
mod format;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod gemma;
mod harmony;
mod parser;
mod scan;
mod syntax;
mod xml;

pub(crate) use format::ReplyFormat;
pub(super) use format::{Opening, Tool};
pub(super) use syntax::{CallSyntax, Syntax, Thinking};

use self::parser::{Parser, Part};
use super::stream::{Characters, Stops};
use super::{Tokenizer, ToolCall};
use crate::random;

/// Turns tokens into pieces that never need to be taken back.
pub(crate) struct ReplyStream {
    characters: Characters,
    /// Control tokens that the parser has to see. Others are left out.
    markers: Vec<u32>,
    parser: Parser,
    /// They watch only the content: a stop such as a newline would end all reasoning and every call.
    stops: Stops,
    call_seed: u64,
    calls: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Piece {
    /// Content.
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// The stop string that follows `text`. It is left out, and so is everything after it.
    pub stop: Option<String>,
}

impl ReplyStream {
    pub fn new(
        tokenizer: &Tokenizer,
        prompt: &[u32],
        stops: &[String],
        format: &ReplyFormat,
        call_seed: u64,
    ) -> Self {
        Self {
            characters: Characters::new(tokenizer, prompt),
            markers: format.syntax.markers().filter_map(|marker| tokenizer.vocabulary.id(marker)).collect(),
            parser: Parser::new(format.clone()),
            stops: Stops::new(stops),
            call_seed,
            calls: 0,
        }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Piece {
        let is_read = tokenizer.is_text(token) || self.markers.contains(&token);
        let text = if is_read { self.characters.push(tokenizer, token) } else { String::new() };
        self.read(&text, false)
    }

    /// What was held back, once no more tokens will come.
    pub fn finish(&mut self) -> Piece {
        let text = self.characters.finish();
        let mut piece = self.read(&text, true);
        piece.text += &self.stops.release();
        piece
    }

    fn read(&mut self, text: &str, is_last: bool) -> Piece {
        let mut piece = Piece::default();
        for part in self.parser.read(text, is_last) {
            match part {
                _ if self.stops.met().is_some() => break,
                Part::Content(text) => piece.text += &self.stops.push(&text),
                Part::Reasoning(text) => piece.reasoning += &text,
                Part::Call(call) => {
                    piece.text += &self.stops.release();
                    piece.calls.push(ToolCall::new(self.next_call_id(), call.name, call.arguments));
                }
            }
        }
        Piece { stop: self.stops.met().map(str::to_owned), ..piece }
    }

    /// Nine letters or digits, as Mistral's templates demand.
    fn next_call_id(&mut self) -> String {
        const LETTERS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        let bits = random::draw(self.call_seed, self.calls);
        self.calls += 1;
        (0..9).map(|place| char::from(LETTERS[(bits / 62u64.pow(place) % 62) as usize])).collect()
    }
}
