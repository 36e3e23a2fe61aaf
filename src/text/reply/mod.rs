//! Reads a reply, as it streams, into reasoning, content and tool calls.

mod calls;
mod elements;
mod format;
mod fragments;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod harmony;
mod literal;
mod parser;
pub(super) mod pattern;
mod scan;
pub(super) mod syntax;
mod values;

pub use format::ReasoningFormat;
pub(crate) use format::ReplyFormat;
pub(super) use format::{Opening, Tool};
pub(super) use syntax::Syntax;

use self::fragments::Fragments;
use self::parser::{Parser, Part};
use super::stream::{Characters, Stops};
use super::{EncodeOptions, Tokenizer, ToolCall};

/// Turns tokens into pieces that never need to be taken back.
pub(crate) struct ReplyStream {
    characters: Characters,
    /// Control tokens that the parser has to see. Others are left out, unless an argument holds them.
    markers: Vec<u32>,
    parser: Parser,
    /// They watch only the content: a stop such as a newline would end all reasoning and every call.
    stops: Stops,
    fragments: Fragments,
    /// Whether the content has a `<think>` that is not closed yet.
    is_thinking_inline: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Piece {
    /// Content.
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// The next parts of calls' arguments.
    pub call_fragments: Vec<ToolCall>,
    /// The stop string that follows `text`. It is left out, and so is everything after it.
    pub stop: Option<String>,
}

/// The name and arguments of each call in a whole reply.
pub(super) fn read_calls(format: ReplyFormat, text: &str) -> Vec<(String, String)> {
    let call = |part| match part {
        Part::Call(call) => Some((call.name, call.arguments)),
        Part::Content(_) | Part::Reasoning(_) => None,
    };
    Parser::new(format).read(text, true).into_iter().filter_map(call).collect()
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
            markers: format.syntax.marker_tokens(tokenizer),
            parser: Parser::new(format.clone()),
            stops: Stops::new(stops),
            fragments: Fragments::new(call_seed),
            is_thinking_inline: false,
        }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Piece {
        let is_read =
            tokenizer.is_text(token) || self.markers.contains(&token) || self.parser.is_within_call();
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

    pub fn is_reasoning(&self) -> bool {
        self.parser.is_reasoning()
    }

    /// The tokens that end the reasoning. A model that has gone back to it after them is sent to its answer.
    pub fn end_of_reasoning(&self, tokenizer: &Tokenizer, has_gone_back: bool) -> Vec<u32> {
        let syntax = &self.parser.format.syntax;
        let text = &match (&syntax.reasoning, syntax.content.opens.first()) {
            (Some(reasoning), Some(open)) if has_gone_back => reasoning.close.text() + &pattern::spell(open),
            (Some(reasoning), _) => reasoning.close.text(),
            (None, _) if has_gone_back => harmony::TO_ANSWER.into(),
            (None, _) => harmony::TO_NEXT_MESSAGE.into(),
        };
        let options = EncodeOptions { add_bos: false, ..EncodeOptions::default() };
        let whole = tokenizer.vocabulary.id(text).map(|token| vec![token]);
        whole.or_else(|| tokenizer.encode(text, &options).ok()).unwrap_or_default()
    }

    fn read(&mut self, text: &str, is_last: bool) -> Piece {
        let mut piece = Piece::default();
        for part in self.parser.read(text, is_last) {
            if self.stops.met().is_some() {
                break;
            }
            self.mark_reasoning(matches!(part, Part::Reasoning(_)), &mut piece);
            match part {
                Part::Content(text) => {
                    self.fragments.add_content(&text);
                    piece.text += &self.stops.push(&text);
                }
                Part::Reasoning(text) => match self.parser.format.reasoning {
                    ReasoningFormat::Separate => piece.reasoning += &text,
                    ReasoningFormat::Inline => piece.text += &text,
                    ReasoningFormat::Both => {
                        piece.reasoning += &text;
                        piece.text += &text;
                    }
                },
                Part::Call(call) => {
                    piece.text += &self.stops.release();
                    let whole = self.fragments.finish(call, &mut piece.call_fragments);
                    piece.calls.push(whole);
                }
            }
        }
        if self.stops.met().is_none() {
            self.stream_call(&mut piece);
        }
        if is_last {
            self.mark_reasoning(false, &mut piece);
        }
        Piece { stop: self.stops.met().map(str::to_owned), ..piece }
    }

    fn stream_call(&mut self, piece: &mut Piece) {
        if self.fragments.is_due(self.parser.unread_bytes())
            && let Some(call) = self.parser.begun_call()
        {
            self.mark_reasoning(false, piece);
            piece.text += &self.stops.release();
            piece.call_fragments.extend(self.fragments.advance(call));
        }
    }

    /// Opens or closes the tags around reasoning that goes into the content.
    fn mark_reasoning(&mut self, is_reasoning: bool, piece: &mut Piece) {
        if self.parser.format.reasoning != ReasoningFormat::Separate
            && self.is_thinking_inline != is_reasoning
        {
            self.is_thinking_inline = is_reasoning;
            piece.text += &self.stops.release();
            piece.text += if is_reasoning { "<think>" } else { "</think>" };
        }
    }
}
