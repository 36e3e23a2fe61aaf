//! The state machine that splits a reply's text. Its result does not depend on how the text is cut.

use super::calls::Call;
use super::scan::{self, Extent, Seen};
use super::{CallSyntax, Opening, ReplyFormat, Thinking, harmony};

/// More white space than this after an opener is not a call.
const MAX_GAP_BYTES: usize = 64;

#[derive(Debug)]
pub(super) enum Part {
    Content(String),
    Reasoning(String),
    Call(Call),
}

#[derive(Debug, Clone, Copy)]
enum State {
    /// Reasoning may open here, and nowhere else.
    Turn,
    /// Drops so many newlines after a marker.
    Newlines(usize),
    /// Before the first content, where some calls start that later would not.
    ContentStart,
    Text,
    /// The unread text starts with an opener of this length.
    Call {
        opener: usize,
        extent: Extent,
    },
    AfterCall,
    /// Before a harmony message.
    Header,
}

pub(super) struct Parser {
    pub format: ReplyFormat,
    state: State,
    is_reasoning: bool,
    /// White space after a call. Within reasoning also the calls, which count only if they end the turn.
    held_text: String,
    held_calls: Vec<Call>,
    unread: String,
    parts: Vec<Part>,
}

/// How many bytes a step has read, and the next state. `None` waits for more text.
type Step = Option<(usize, State)>;

impl Parser {
    pub fn new(format: ReplyFormat) -> Self {
        let state = match format.opening {
            Opening::Turn if format.is_harmony() => State::Header,
            Opening::Turn => State::Turn,
            Opening::Reasoning => State::Newlines(usize::MAX),
            Opening::Content => State::ContentStart,
            Opening::WithinReasoning => State::Text,
        };
        let is_reasoning = matches!(format.opening, Opening::Reasoning | Opening::WithinReasoning);
        Self {
            format,
            state,
            is_reasoning,
            held_text: Default::default(),
            held_calls: Default::default(),
            unread: Default::default(),
            parts: Default::default(),
        }
    }

    pub fn read(&mut self, text: &str, is_last: bool) -> Vec<Part> {
        let mut unread = std::mem::take(&mut self.unread) + text;
        let mut at = 0;
        while at < unread.len()
            && let Some((length, state)) = self.step(&unread[at..], is_last)
        {
            at += length;
            self.state = state;
        }
        unread.drain(..at);
        self.unread = unread;
        if is_last {
            self.parts.extend(self.held_calls.drain(..).map(Part::Call));
        }
        std::mem::take(&mut self.parts)
    }

    pub fn is_reasoning(&self) -> bool {
        self.is_reasoning
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    /// The call of a known tool that is being written, with the part of its arguments that is certain.
    pub fn begun_call(&self) -> Option<Call> {
        let State::Call { opener, extent } = self.state else { return None };
        let (opener, body) = self.unread.split_at_checked(opener).filter(|_| !self.is_reasoning)?;
        let tools = &self.format.tools;
        let call = self.format.calls()?.parse_start(opener, extent.scanned(body), tools)?;
        tools.iter().any(|tool| tool.name == call.name).then_some(call)
    }

    fn step(&mut self, text: &str, is_last: bool) -> Step {
        match self.state {
            State::Turn => self.turn(text, is_last),
            State::Newlines(left) if left > 0 && text.starts_with('\n') => {
                Some((1, State::Newlines(left - 1)))
            }
            State::Newlines(_) => {
                Some((0, if self.is_reasoning { State::Text } else { State::ContentStart }))
            }
            State::ContentStart => self.content_start(text, is_last),
            State::Text => self.text(text, is_last),
            State::Call { opener, extent } => self.call(text, opener, extent, is_last),
            State::AfterCall => self.after_call(text, is_last),
            State::Header => self.header(text, is_last),
        }
    }

    fn turn(&mut self, text: &str, is_last: bool) -> Step {
        let newline = usize::from(text.starts_with('\n') && !self.format.is_constrained);
        let opener = self.format.thinking().map(Thinking::open);
        match scan::at_start(&text.as_bytes()[newline..], opener.as_slice(), is_last) {
            Seen::Undecided => None,
            Seen::Nothing => Some((0, State::ContentStart)),
            Seen::Marker(marker) => {
                self.is_reasoning = true;
                Some((newline + marker.len(), State::Newlines(usize::MAX)))
            }
        }
    }

    fn content_start(&mut self, text: &str, is_last: bool) -> Step {
        let Some(syntax) = self.format.calls() else { return Some((0, State::Text)) };
        // Constrained content may start with a newline of its own.
        let bare = syntax.opener();
        let openers = if self.format.is_constrained { bare.as_slice() } else { syntax.openers() };
        match scan::at_start(text.as_bytes(), openers, is_last) {
            Seen::Undecided => None,
            Seen::Marker(opener) => Some(Self::open_call(0, opener.len())),
            Seen::Nothing if syntax == CallSyntax::Llama => Some(Self::open_call(0, 0)),
            Seen::Nothing => Some((0, State::Text)),
        }
    }

    fn open_call(read: usize, opener: usize) -> (usize, State) {
        (read, State::Call { opener, extent: Extent::default() })
    }

    fn text(&mut self, text: &str, is_last: bool) -> Step {
        // A constraint has the last word on what its content holds.
        let is_verbatim = self.format.is_constrained && !self.is_reasoning;
        let (closers, openers) =
            if is_verbatim { (&[][..], &[][..]) } else { (self.closers(), self.openers()) };
        let (length, seen) = scan::find(text, &[closers, openers].concat(), is_last);
        self.emit(&text[..length]);
        match seen {
            Seen::Marker(closer) if closers.contains(&closer) => {
                self.is_reasoning = false;
                let next = match self.format.thinking() {
                    Some(thinking) => State::Newlines(thinking.gap().len()),
                    None => State::Header,
                };
                Some((length + closer.len(), next))
            }
            Seen::Marker(opener) => Some(Self::open_call(length, opener.len())),
            _ => (length > 0).then_some((length, State::Text)),
        }
    }

    fn closers(&self) -> &'static [&'static str] {
        match self.format.thinking() {
            _ if self.format.is_harmony() => harmony::ENDS,
            Some(thinking) if self.is_reasoning => thinking.closers(),
            _ => &[],
        }
    }

    fn openers(&self) -> &'static [&'static str] {
        self.format.calls().map_or(&[], CallSyntax::openers)
    }

    fn call(&mut self, text: &str, opener_length: usize, mut extent: Extent, is_last: bool) -> Step {
        let syntax = self.format.calls()?;
        let (opener, body) = text.split_at(opener_length);
        let gap = body.bytes().take(MAX_GAP_BYTES).take_while(u8::is_ascii_whitespace).count();
        match scan::at_start(&body.as_bytes()[gap..], &[syntax.beginning()], is_last) {
            Seen::Undecided => return None,
            Seen::Nothing => return self.not_a_call(opener),
            Seen::Marker(_) => {}
        }
        let reasoning_end = self.format.thinking().filter(|_| self.is_reasoning).map(Thinking::close);
        let end = match extent.end(body, syntax.delimiters(), reasoning_end, is_last) {
            Some(end) => end,
            None if is_last => body.len(),
            None => {
                self.state = State::Call { opener: opener_length, extent };
                return None;
            }
        };
        let whole = &text[..opener_length + end];
        let is_interrupted = extent.is_interrupted;
        let Some(calls) = syntax.parse(opener, &body[..end], &self.format.tools).filter(|_| !is_interrupted)
        else {
            // The newline before the end of the reasoning belongs to that marker.
            return self.not_a_call(whole.strip_suffix('\n').filter(|_| is_interrupted).unwrap_or(whole));
        };
        if self.is_reasoning {
            self.held_text += whole;
            self.held_calls.extend(calls);
        } else {
            self.held_text.clear();
            self.parts.extend(calls.into_iter().map(Part::Call));
        }
        Some((whole.len(), if self.format.is_harmony() { State::Header } else { State::AfterCall }))
    }

    fn not_a_call(&mut self, text: &str) -> Step {
        self.held_calls.clear();
        let held = std::mem::take(&mut self.held_text);
        self.emit(&(held + text));
        let ends_message = self.format.is_harmony() && harmony::ENDS.iter().any(|end| text.ends_with(end));
        Some((text.len(), if ends_message { State::Header } else { State::Text }))
    }

    fn after_call(&mut self, text: &str, is_last: bool) -> Step {
        let markers = [self.closers(), self.openers()].concat();
        match scan::at_start(text.as_bytes(), &markers, is_last) {
            Seen::Undecided => None,
            Seen::Marker(marker) if self.openers().contains(&marker) => {
                Some(Self::open_call(0, marker.len()))
            }
            Seen::Nothing if text.starts_with(|letter: char| letter.is_ascii_whitespace()) => {
                self.held_text += &text[..1];
                Some((1, State::AfterCall))
            }
            _ => self.not_a_call(""),
        }
    }

    fn header(&mut self, text: &str, is_last: bool) -> Step {
        self.is_reasoning = false;
        match scan::at_start(text.as_bytes(), &[harmony::ENDS, harmony::BEGINNINGS].concat(), is_last) {
            Seen::Undecided => return None,
            Seen::Nothing => return Some((0, State::Text)),
            Seen::Marker(end) if harmony::ENDS.contains(&end) => return Some((end.len(), State::Header)),
            Seen::Marker(_) => {}
        }
        let window = &text[..text.floor_char_boundary(harmony::MAX_HEADER_BYTES)];
        let Some(start) = window.find(harmony::BODY) else {
            let is_too_long = window.len() < text.len();
            if !is_too_long && is_last && harmony::is_routine(text) {
                return Some((text.len(), State::Header));
            }
            return (is_too_long || is_last).then_some((0, State::Text));
        };
        let header = &text[..start + harmony::BODY.len()];
        match harmony::recipient(header) {
            Some(_) if self.format.calls().is_some() => Some(Self::open_call(0, header.len())),
            Some(_) => Some((0, State::Text)),
            None => {
                self.is_reasoning = harmony::is_reasoning(header);
                Some((header.len(), State::Text))
            }
        }
    }

    fn emit(&mut self, text: &str) {
        if !text.is_empty() {
            let part = if self.is_reasoning { Part::Reasoning } else { Part::Content };
            self.parts.push(part(text.to_owned()));
        }
    }
}
