//! Reads off the markers around reasoning.

use super::probes::{self, CONTENT, Probes, lex, place, trailing_space};
use super::{common_start, habits};
use crate::text::reply::pattern::{Kind, Lexeme, Pattern};
use crate::text::reply::syntax::ReasoningSyntax;
use crate::text::{Message, Tokenizer};

pub(super) fn derive(probes: &Probes<'_>, source: &str, tokenizer: &Tokenizer) -> Option<ReasoningSyntax> {
    let without = probes.without_reasoning().prompt;
    let mut syntax = from_past_turns(probes, &lex(&without))
        .or_else(|| from_prompts(probes, &lex(&without), source))
        .or_else(|| habits::usual_reasoning(source, tokenizer))?;
    if syntax.close.ends(&without) && trailing_space(&without).len() > syntax.gap.len() {
        syntax.gap = trailing_space(&without).into();
    }
    Some(syntax)
}

/// Some templates show reasoning only before content, and some only before a call.
fn from_past_turns(probes: &Probes<'_>, without: &[Lexeme]) -> Option<ReasoningSyntax> {
    let split = |message| {
        let reply = probes.reply(probes::reasoned(message))?;
        let at = place(&reply, Kind::Reasoning)?;
        let fixed = reply[at + 1..].iter().take_while(|lexeme| lexeme.is_fixed()).count();
        (fixed > 0 && reply[..at].iter().all(Lexeme::is_fixed)).then_some((reply, at, fixed))
    };
    let before_content = split(Message::assistant(CONTENT)).filter(|(reply, ..)| reply.has(Kind::Content));
    let before_call = split(probes::with_call(Message::assistant("")));
    let (reply, at, fixed) = before_content.as_ref().or(before_call.as_ref())?;
    let mut close = &reply[at + 1..][..*fixed];
    if before_content.is_some() {
        // It is what precedes both content and calls, less the content's own opener.
        let alone = probes.reply(Message::assistant(CONTENT)).unwrap_or_default();
        let opener = &alone[..place(&alone, Kind::Content).unwrap_or(0)];
        let shared = before_call.as_ref().map_or(0, |(other, at, _)| common_start(close, &other[at + 1..]));
        close = close.strip_suffix(opener).filter(|rest| !rest.is_empty()).unwrap_or(close);
        close = &close[..if shared > 0 { shared.min(close.len()) } else { close.len() }];
    } else {
        close = &close[..=place(close, Kind::Tag)?];
    }
    let open =
        if *at > 0 { reply[..*at].into() } else { opener_in_prompt(&lex(&probes.prompt), close, without)? };
    let after = reply.get(at + 1 + close.len()).filter(|next| next.kind == Kind::Content);
    let is_bare = |turn: Pattern| turn.starts_with(&lex(&(probes.prompt.clone() + CONTENT)));
    Some(ReasoningSyntax {
        open,
        space: reply[*at].space.clone(),
        close: close.into(),
        gap: after.map(|next| next.space.clone()).unwrap_or_default(),
        is_expected: true,
        is_unannounced: *at == 0 && probes.turn(Message::assistant(CONTENT)).is_some_and(is_bare),
    })
}

/// The shortest end of the prompt that starts with a tag, and that it lacks where reasoning is off.
fn opener_in_prompt(prompt: &[Lexeme], close: &[Lexeme], without: &[Lexeme]) -> Option<Pattern> {
    let is_switched = prompt != without;
    let prompt = prompt.strip_suffix(close).unwrap_or(prompt);
    let mut ends = (0..prompt.len()).rev().map(|at| &prompt[at..]);
    let tagged = ends.find(|end| end[0].is_tag() && !(is_switched && without.ends_with(end)));
    let mut open = Pattern::from(tagged.unwrap_or(prompt));
    open.0.first_mut()?.space.clear();
    Some(open)
}

/// For templates that drop past reasoning, but open it in the prompt, or write it empty to turn it off.
fn from_prompts(probes: &Probes<'_>, without: &[Lexeme], source: &str) -> Option<ReasoningSyntax> {
    let prompt = lex(&probes.prompt);
    let shared = common_start(&prompt, without);
    let (open, close) = match (&prompt[shared..], &without[shared..]) {
        ([], [close]) => (&prompt[shared.checked_sub(1)?..], close.clone()),
        ([], [open @ .., close]) | (open @ [_], [close]) => (open, close.clone()),
        _ => {
            let open = prompt.last().filter(|open| open.is_tag())?;
            let text = format!("{}/{}", &open.text[..1], &open.text[1..]);
            let past = probes.turn(Message::assistant(CONTENT))?;
            let is_pair = source.contains(&text) && !past.contains(open);
            (std::slice::from_ref(open), is_pair.then(|| Lexeme { text, ..open.clone() })?)
        }
    };
    let is_plausible = open[0].is_tag() && close.is_tag() && open.iter().all(Lexeme::is_fixed);
    is_plausible.then(|| habits::reasoning_between(&Pattern::from(open).text(), &close.text, true))
}
