//! The state machine that splits a reply's text. Its result does not depend on how the text is cut.

use std::sync::Arc;

use super::calls::{Call, CallReader};
use super::pattern::{Kind, Pattern};
use super::scan::{self, Cursor, Decided, Seen, Undecided};
use super::{Opening, ReplyFormat, harmony};

/// So many newlines before a call belong to it.
const NEWLINES_BEFORE_CALL: usize = 2;

#[derive(Debug)]
pub(super) enum Part {
    Content(String),
    Reasoning(String),
    Call(Call),
}

#[derive(Debug, Clone, Copy)]
enum State {
    /// Reasoning may open here.
    Turn,
    /// The text is reasoning if its closer comes, and content if not.
    Unannounced,
    /// Drops the white space that belongs to a marker: so many newlines, or spaces too.
    Gap {
        left: usize,
        has_spaces: bool,
        starts_answer: bool,
    },
    /// Before content or calls, where some openers count that later would not.
    Answer {
        starts_turn: bool,
    },
    Text,
    /// The unread text starts with its opener. Without a tag in that, only a known tool makes it a call.
    Call {
        has_tag: bool,
    },
    /// After the body of a call.
    Closing,
    AfterCall,
    /// Before a harmony message.
    Header,
}

impl State {
    /// After the closer of reasoning or of content.
    fn after_block(format: &ReplyFormat) -> Self {
        match format.reasoning_syntax() {
            _ if format.syntax.is_harmony => Self::Header,
            // Models put a blank line after `</think>` even where their template does not.
            Some(it) if it.close[0].text.starts_with("</") && !format.is_constrained => {
                Self::gap(&it.gap, 2, true)
            }
            reasoning => Self::gap(reasoning.map_or("", |it| &it.gap), 0, true),
        }
    }

    /// Drops `space`, or up to so many newlines.
    fn gap(space: &str, newlines: usize, starts_answer: bool) -> Self {
        Self::Gap { left: space.len().max(newlines), has_spaces: space.contains(' '), starts_answer }
    }
}

/// What ends a stretch of text.
enum Marker<'a> {
    Closer(Cursor<'a>),
    Opener(Cursor<'a>, &'a Pattern),
}

pub(super) struct Parser {
    pub format: Arc<ReplyFormat>,
    state: State,
    is_reasoning: bool,
    call: CallReader,
    /// See [`super::elements::ElementReader::read`].
    takes_first_end: bool,
    /// So many unread bytes are known not to close the reasoning.
    reasoning_bytes: usize,
    /// White space after a call. Within reasoning also the calls, which count only if they end the turn.
    held_text: String,
    held_calls: Vec<Call>,
    unread: String,
    parts: Vec<Part>,
}

/// How many bytes a step has read, and the next state.
type Step = Decided<(usize, State)>;

impl Parser {
    pub fn new(format: ReplyFormat) -> Self {
        let state = match format.opening {
            Opening::Turn if format.syntax.is_harmony => State::Header,
            Opening::Turn if format.reasoning_syntax().is_some_and(|it| it.is_unannounced) => {
                State::Unannounced
            }
            Opening::Turn => State::Turn,
            Opening::Reasoning => State::gap("", usize::MAX, false),
            Opening::AfterReasoning if !format.is_constrained => State::after_block(&format),
            Opening::AfterReasoning | Opening::Answer | Opening::Content => {
                State::Answer { starts_turn: false }
            }
            Opening::WithinReasoning => State::Text,
        };
        Self {
            state,
            is_reasoning: matches!(format.opening, Opening::Reasoning | Opening::WithinReasoning),
            call: CallReader::default(),
            // The grammar lets no value hold what could end it.
            takes_first_end: format.is_constrained || format.restricts_calls(),
            reasoning_bytes: 0,
            held_text: String::new(),
            held_calls: Vec::new(),
            unread: String::new(),
            parts: Vec::new(),
            format: Arc::new(format),
        }
    }

    pub fn read(&mut self, text: &str, is_last: bool) -> Vec<Part> {
        let format = Arc::clone(&self.format);
        let mut unread = std::mem::take(&mut self.unread) + text;
        let mut at = 0;
        // A call may be complete, or turn out to be none, with nothing more to read.
        while (at < unread.len() || self.is_within_call())
            && let Ok((length, state)) = self.step(&format, Cursor::new(&unread[at..], is_last))
        {
            at += length;
            self.reasoning_bytes = self.reasoning_bytes.saturating_sub(length);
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

    pub fn is_within_call(&self) -> bool {
        matches!(self.state, State::Call { .. })
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    /// The call of a known tool that is being written, with the part of its arguments that is certain.
    pub fn begun_call(&self) -> Option<Call> {
        let calls = self.format.calls().filter(|_| self.is_within_call() && !self.is_reasoning)?;
        self.call.begun(calls).filter(|call| self.format.has_tool(&call.name))
    }

    fn step(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Step {
        match self.state {
            State::Turn => self.turn(format, text),
            State::Unannounced => self.unannounced(format, text),
            State::Gap { left, has_spaces, starts_answer } => {
                if left > 0 && (text.rest.starts_with('\n') || has_spaces && text.rest.starts_with(' ')) {
                    return Ok((1, State::Gap { left: left - 1, has_spaces, starts_answer }));
                }
                Ok((0, if starts_answer { State::Answer { starts_turn: false } } else { State::Text }))
            }
            State::Answer { starts_turn } => self.answer(format, text, starts_turn),
            State::Text => self.text(format, text),
            State::Call { has_tag } => self.call(format, text, has_tag),
            State::Closing => self.closing(format, text),
            State::AfterCall => self.after_call(format, text),
            State::Header => self.header(format, text),
        }
    }

    fn turn(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Step {
        if let Some(step) = self.open_reasoning(format, text)? {
            return Ok(step);
        }
        // Some models skip their reasoning with its closer alone.
        if let Some(reasoning) = format.reasoning_syntax().filter(|it| it.is_expected)
            && let Some(end) = text.marker(&reasoning.close, 0)?
        {
            return Ok((end.at, self.close_block(format)));
        }
        Ok((0, State::Answer { starts_turn: true }))
    }

    fn unannounced(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Step {
        self.is_reasoning = self.find_end_of_reasoning(format, text, 0);
        match self.is_reasoning {
            true => Ok((0, State::Text)),
            false if text.is_last => Ok((0, State::Answer { starts_turn: true })),
            false => Err(Undecided),
        }
    }

    /// Whether the reasoning's closer is in `text`, after so many bytes. Moves [`Self::reasoning_bytes`] up to it.
    fn find_end_of_reasoning(&mut self, format: &ReplyFormat, text: Cursor<'_>, after: usize) -> bool {
        let known = self.reasoning_bytes.max(after);
        let (length, seen) = scan::find(text.skip(known), |place| end_of_reasoning(format, place));
        self.reasoning_bytes = known + length;
        matches!(seen, Ok(Some(_)))
    }

    fn open_reasoning(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Decided<Option<(usize, State)>> {
        let Some(reasoning) = format.reasoning_syntax() else { return Ok(None) };
        let end = text.marker(&reasoning.open, usize::from(!format.is_constrained))?;
        self.is_reasoning = end.is_some();
        Ok(end.map(|end| (end.at, State::gap(&reasoning.space, usize::MAX, false))))
    }

    fn close_block(&mut self, format: &ReplyFormat) -> State {
        self.is_reasoning = false;
        State::after_block(format)
    }

    fn answer(&mut self, format: &ReplyFormat, text: Cursor<'_>, starts_turn: bool) -> Step {
        let content = &format.syntax.content;
        if starts_turn && content.opens.is_empty() && !format.is_constrained {
            return Ok((
                text.literal(&content.space)?.map_or(0, |end| end.at),
                State::Answer { starts_turn: false },
            ));
        }
        // Constrained content may start with a newline of its own.
        let newlines = if format.is_constrained { 0 } else { NEWLINES_BEFORE_CALL };
        let openers = format.calls().into_iter().flat_map(|calls| calls.all_openers());
        // One that is empty fits anywhere, so it comes last.
        let (bare, openers): (Vec<_>, Vec<_>) = openers.partition(|opener| opener.is_empty());
        if let Some(Marker::Opener(end, opener)) = opener(format, text, openers, newlines)? {
            return Ok((0, self.open_call(end.name, end.at, opener)));
        }
        if format.opening != Opening::Content && !content.opens.is_empty() {
            if let Some(end) = scan::first(&content.opens, |open| text.marker(open, newlines))? {
                return Ok((end.at, State::gap(&content.space, 0, false)));
            }
            // Where each part is a message of its own, reasoning may come again.
            if let Some(step) = self.open_reasoning(format, text)? {
                return Ok(step);
            }
        }
        Ok(match bare.first() {
            Some(bare) if text.after_space()?.peek()? == Some('{') => (0, self.open_call("", 0, bare)),
            _ => (0, State::Text),
        })
    }

    fn open_call(&mut self, name: &str, opener_bytes: usize, opener: &Pattern) -> State {
        self.call = CallReader::new(name, opener_bytes);
        State::Call { has_tag: opener.has(Kind::Tag) }
    }

    fn text(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Step {
        // A constraint has the last word on what its content holds.
        let is_verbatim = format.is_constrained && !self.is_reasoning;
        let (length, seen) =
            scan::find(text, |place| if is_verbatim { Ok(None) } else { self.marker(format, place) });
        self.emit(&text.rest[..length]);
        match seen {
            Ok(Some(Marker::Closer(end))) => Ok((end.at, self.close_block(format))),
            Ok(Some(Marker::Opener(end, opener))) => {
                Ok((length, self.open_call(end.name, end.at - length, opener)))
            }
            _ if length > 0 => Ok((length, State::Text)),
            _ => Err(Undecided),
        }
    }

    /// The opener of a call may start with the closer of content, which it then outranks.
    fn marker<'a>(&self, format: &'a ReplyFormat, place: Cursor<'a>) -> Decided<Option<Marker<'a>>> {
        if format.syntax.is_harmony {
            return Ok(place.any_literal(harmony::ENDS)?.map(Marker::Closer));
        }
        if self.is_reasoning
            && let Some(end) = end_of_reasoning(format, place)?
        {
            return Ok(Some(Marker::Closer(end)));
        }
        let openers = format.calls().into_iter().flat_map(|calls| &calls.openers_in_text);
        if let Some(opener) = opener(format, place, openers, NEWLINES_BEFORE_CALL)? {
            return Ok(Some(opener));
        }
        let closes = format.syntax.content.closes.iter().filter(|_| !self.is_reasoning);
        Ok(scan::first(closes, |close| place.closer(close, 0))?.map(Marker::Closer))
    }

    fn call(&mut self, format: &ReplyFormat, mut text: Cursor<'_>, has_tag: bool) -> Step {
        let calls = format.calls().ok_or(Undecided)?;
        // A call within reasoning does not reach beyond it.
        if self.is_reasoning {
            let is_cut_off = self.find_end_of_reasoning(format, text, self.call.read_bytes);
            text = Cursor::new(&text.rest[..self.reasoning_bytes], text.is_last || is_cut_off);
        }
        let call = self.call.read(text, calls, &format.tools, &mut self.takes_first_end)?;
        let whole = &text.rest[..self.call.read_bytes];
        match call.filter(|call| has_tag || format.has_tool(&call.name)) {
            None => return self.not_a_call(whole),
            Some(call) if self.is_reasoning => {
                self.held_text += whole;
                self.held_calls.push(call);
            }
            Some(call) => {
                self.held_text.clear();
                self.parts.push(Part::Call(call));
            }
        }
        Ok((whole.len(), State::Closing))
    }

    fn not_a_call(&mut self, text: &str) -> Step {
        self.held_calls.clear();
        let held = std::mem::take(&mut self.held_text);
        self.emit(&(held + text));
        Ok((text.len(), State::Text))
    }

    /// Takes as much of the closing as is there, since models sometimes end their turn before it.
    fn closing(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Step {
        let calls = format.calls().ok_or(Undecided)?;
        if format.syntax.is_harmony {
            return Ok((text.after_space()?.at, State::Header));
        }
        let next = scan::first(&calls.joints, |joint| match text.follow(joint)? {
            // Nothing but white space may lie between two bodies in braces.
            Some(end) if joint.is_empty() && end.after_space()?.peek()? != Some('{') => Ok(None),
            end => Ok(end),
        })?;
        let (mut closed, count) = text.follow_partly(&calls.closing)?;
        // A limit on tokens can end the reply within a tag. Before its end, that is still undecided.
        if let Some(tag) = calls.closing.get(count)
            && let rest = closed.after_space()?.rest
            && !rest.is_empty()
            && tag.text.starts_with(rest)
        {
            closed = closed.skip(closed.rest.len());
        }
        let length = closed.at.min(next.map_or(usize::MAX, |end| end.at));
        if self.is_reasoning {
            self.held_text += &text.rest[..length];
        }
        let Some(end) = next else { return Ok((length, State::AfterCall)) };
        self.call = CallReader::new(end.name, end.at - length);
        Ok((length, State::Call { has_tag: !calls.is_bare() }))
    }

    fn after_call(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Step {
        match self.marker(format, text)? {
            Some(Marker::Opener(end, opener)) => Ok((0, self.open_call(end.name, end.at, opener))),
            None if text.rest.starts_with(|letter: char| letter.is_ascii_whitespace()) => {
                self.held_text += &text.rest[..1];
                Ok((1, State::AfterCall))
            }
            None if !self.is_reasoning && !format.syntax.content.opens.is_empty() => {
                self.held_text.clear();
                Ok((0, State::Answer { starts_turn: false }))
            }
            _ => self.not_a_call(""),
        }
    }

    fn header(&mut self, format: &ReplyFormat, text: Cursor<'_>) -> Step {
        self.is_reasoning = false;
        if let Some(end) = text.any_literal(harmony::ENDS)? {
            return Ok((end.at, State::Header));
        }
        if text.any_literal(harmony::BEGINNINGS)?.is_none() {
            return Ok((0, State::Text));
        }
        let Cursor { rest, is_last, .. } = text;
        let window = &rest[..rest.floor_char_boundary(harmony::MAX_HEADER_BYTES)];
        let Some(start) = window.find(harmony::BODY) else {
            let is_too_long = window.len() < rest.len();
            if !is_too_long && is_last && harmony::is_routine(rest) {
                return Ok((rest.len(), State::Header));
            }
            return if is_too_long || is_last { Ok((0, State::Text)) } else { Err(Undecided) };
        };
        let header = &rest[..start + harmony::BODY.len()];
        let Some(recipient) = harmony::recipient(header) else {
            self.is_reasoning = harmony::is_reasoning(header);
            return Ok((header.len(), State::Text));
        };
        let Some(name) = recipient.strip_prefix("functions.").filter(|_| format.calls().is_some()) else {
            return Ok((0, State::Text));
        };
        self.call = CallReader::new(name, header.len());
        Ok((0, State::Call { has_tag: true }))
    }

    fn emit(&mut self, text: &str) {
        if !text.is_empty() {
            let part = if self.is_reasoning { Part::Reasoning } else { Part::Content };
            self.parts.push(part(text.to_owned()));
        }
    }
}

fn end_of_reasoning<'a>(format: &ReplyFormat, place: Cursor<'a>) -> Seen<'a> {
    format.reasoning_syntax().map_or(Ok(None), |reasoning| place.closer(&reasoning.close, 1))
}

/// The first of `openers` at `place`. One without a tag has to name a known tool, if it names any.
fn opener<'a>(
    format: &ReplyFormat,
    place: Cursor<'a>,
    openers: impl IntoIterator<Item = &'a Pattern>,
    newlines: usize,
) -> Decided<Option<Marker<'a>>> {
    scan::first(openers, |opener| {
        let is_plausible =
            |end: &Cursor<'_>| opener.has(Kind::Tag) || end.name.is_empty() || format.has_tool(end.name);
        Ok(place.marker(opener, newlines)?.filter(is_plausible).map(|end| Marker::Opener(end, opener)))
    })
}
