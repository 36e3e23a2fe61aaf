//! Reads off what stands around and between calls, and checks that the result reads the template's own calls back.

use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::probes::{self, AWKWARD, CONTENT, KEYS, NAMES, Probes, TYPED, VALUES, calling, place, place_of};
use super::{add_new, common_end, common_start, elements};
use crate::text::Message;
use crate::text::reply::pattern::{Kind, Lexeme, Pattern, spell};
use crate::text::reply::syntax::{Body, CallSyntax, ContentSyntax, Object, ObjectKeys};
use crate::text::reply::{ReplyFormat, Syntax, read_calls};

/// Where the body of a call with one string lies: how many lexemes it has before the key and after the value.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub before: usize,
    pub after: usize,
}

impl Reach {
    /// The body of the first or second call in `reply`.
    fn body(self, reply: &[Lexeme], call: usize) -> Option<Range<usize>> {
        let start = place_of(reply, KEYS[call])?.checked_sub(self.before)?;
        let end = place_of(reply, VALUES[call])? + 1 + self.after;
        (start < end && end <= reply.len()).then_some(start..end)
    }
}

pub(super) fn derive(probes: &Probes<'_>, content: &ContentSyntax) -> Option<CallSyntax> {
    let one = probes.answer(calling(&[probes::plain_arguments(0)]))?;
    let (body, reach) = in_braces(&one).or_else(|| elements::derive(probes, &one))?;
    let span = reach.body(&one, 0)?;
    let has_braces = !matches!(body, Body::Elements(_));
    let space_before = |first: &Lexeme| if has_braces { first.space.clone() } else { String::new() };
    let mut calls = CallSyntax { body, space: space_before(&one[span.start]), ..CallSyntax::default() };
    add_openers(&mut calls, probes, reach, &one[..span.start], content);

    let two = probes.answer(calling(&[0, 1].map(probes::plain_arguments))).unwrap_or_default();
    let mut closing = &one[span.end..];
    if let Some((first, second)) = reach.body(&two, 0).zip(reach.body(&two, 1)) {
        let joint = two.get(first.end..second.start)?;
        // Otherwise each call is a turn of its own.
        if probes.length_before_end(joint) == joint.len() {
            calls.joints.push(joint.into());
            calls.later_space = space_before(&two[second.start]);
            // DeepSeek's templates close the list only after a second call.
            closing = std::cmp::max_by_key(&two[second.end..], closing, |closing| closing.len());
        }
    }
    set_closing(&mut calls, probes, closing);
    reads_back(&calls, probes).then_some(calls)
}

fn add_openers(
    calls: &mut CallSyntax,
    probes: &Probes<'_>,
    reach: Reach,
    alone: &[Lexeme],
    content: &ContentSyntax,
) {
    let opener = |message| {
        let answer = probes.answer(probes::with_call(message))?;
        Some(Pattern::from(&answer[..reach.body(&answer, 0)?.start]))
    };
    calls.openers.push(alone.into());
    if let Some(after_reasoning) =
        opener(probes::reasoned(Message::assistant(""))).filter(|it| !it.has(Kind::Reasoning))
    {
        add_new(&mut calls.openers, &after_reasoning);
    }
    let with_content = opener(Message::assistant(CONTENT)).unwrap_or_default();
    let after_content = place(&with_content, Kind::Content).map(|at| Pattern::from(&with_content[at + 1..]));
    let is_marked = alone.first().is_some_and(Lexeme::is_tag);
    let assumed = match &probes.reasoning_close {
        // Content that has an opener ends as reasoning does.
        Some(close) if !content.opens.is_empty() && !is_marked => Pattern([close, alone].concat()),
        _ => alone.into(),
    };
    let assumed = (is_marked || after_content.is_none()).then_some(assumed);
    for opener in after_content.into_iter().chain(assumed) {
        if opener.first().is_some_and(Lexeme::is_fixed) {
            add_new(&mut calls.openers_in_text, &opener);
        }
    }
}

fn set_closing(calls: &mut CallSyntax, probes: &Probes<'_>, closing: &[Lexeme]) {
    let length = probes.length_before_end(closing);
    let own = length.min(closing.len() - common_end(closing, &probes.end_of_content()));
    let shared =
        &closing[..calls.joints.first().map_or(own, |joint| common_start(joint, &closing[..length]))];
    let through_name = shared.iter().rposition(|lexeme| lexeme.kind == Kind::Name).map_or(0, |at| at + 1);
    // The tail reaches over a tag that no element starts with.
    let alike =
        if let Body::Elements(it) = &calls.body { common_start(shared, &it.forms[0].open) } else { 0 };
    let through_tag = place(&shared[alike..], Kind::Tag).map_or(shared.len(), |at| alike + at + 1);
    calls.tail_length = through_name.max(through_tag);
    calls.own_length = own.max(calls.tail_length);
    calls.closing = closing[..length].into();
    calls.last_space = closing.get(length).map(|end| end.space.clone()).unwrap_or_default();
}

/// Arguments as JSON or the like, alone or in an object with the name.
fn in_braces(reply: &[Lexeme]) -> Option<(Body, Reach)> {
    let (key, value) = (place(reply, Kind::Key)?, place(reply, Kind::Value)?);
    let start = reply[..key].iter().rposition(|lexeme| lexeme.text == "{")?;
    let end = value + place_of(&reply[value..], "}")?;
    let joined =
        |range| Some(reply.get::<Range<usize>>(range)?.iter().map(|it| &*it.text).collect::<String>());
    let (key_quote, quote) = (joined(start + 1..key)?, joined(value + 1..end)?);
    if quote.is_empty() || joined(key + 1..value)? != format!("{key_quote}:{quote}") {
        return None;
    }
    let reach = Reach { before: key - start, after: end - value };
    if quote != key_quote || !is_quote(&quote) {
        return Some((Body::Quoted(quote), reach));
    }
    Some(in_object(reply, start..end + 1, reach).unwrap_or((Body::Json, reach)))
}

fn in_object(reply: &[Lexeme], arguments: Range<usize>, reach: Reach) -> Option<(Body, Reach)> {
    let before = unmatched(reply[..arguments.start].iter().rev(), "{", "}")?;
    let after = unmatched(reply[arguments.end..].iter(), "}", "{")?;
    let (head, tail) = (&reply[arguments.start - before..arguments.start], &reply[arguments.end..][..after]);
    let last_key = |text: &[Lexeme]| {
        let text = spell(text);
        let (_, key) =
            text.rsplit_once(':')?.0.trim_end().strip_suffix(['"', '\''])?.rsplit_once(['"', '\''])?;
        Some(key.to_owned())
    };
    let keys = match last_key(head)? {
        key if key == NAMES[0] => None,
        arguments => {
            let name =
                [head, tail].into_iter().find_map(|part| last_key(&part[..place(part, Kind::Name)?]))?;
            Some(ObjectKeys { name, arguments })
        }
    };
    let mut object =
        Object { keys, head: head.into(), space: reply[arguments.start].space.clone(), tail: tail.into() };
    object.head.0[0].space.clear();
    Some((Body::Object(object), Reach { before: reach.before + before, after: reach.after + after }))
}

/// How many lexemes it takes to reach a `wanted` bracket that no `other` one pairs with.
fn unmatched<'a>(mut lexemes: impl Iterator<Item = &'a Lexeme>, wanted: &str, other: &str) -> Option<usize> {
    let mut depth = 1;
    let place = lexemes.position(|lexeme| {
        depth += i32::from(lexeme.text == other) - i32::from(lexeme.text == wanted);
        depth == 0
    });
    Some(place? + 1)
}

fn is_quote(text: &str) -> bool {
    matches!(text, "\"" | "'")
}

/// Whether the parser gives back calls with every type of value, and with none.
fn reads_back(calls: &CallSyntax, probes: &Probes<'_>) -> bool {
    let mut full = json!({ KEYS[0]: AWKWARD, KEYS[1]: "007" });
    for (_, key, value) in TYPED.into_iter().filter(|(kind, ..)| *kind != "null") {
        full[key] = serde_json::from_str(value).unwrap_or_default();
    }
    let syntax = Arc::new(Syntax { calls: Some(calls.clone()), ..Syntax::default() });
    let Ok(format) = ReplyFormat::new(syntax, probes.chat(), "") else { return false };
    let both = [full, json!({})];
    both.chunks(if calls.joints.is_empty() { 1 } else { 2 }).all(|arguments| {
        let reply = probes.answer(calling(arguments)).unwrap_or_default();
        let found = read_calls(format.clone(), &spell(&reply[..probes.length_before_end(&reply)]));
        let found = found.iter().map(|(name, text)| (name.as_str(), serde_json::from_str::<Json>(text).ok()));
        found.eq(NAMES.into_iter().zip(arguments.iter().cloned().map(Some)))
    })
}
