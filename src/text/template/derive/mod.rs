//! Derives the syntax of replies from a template, which writes past replies as the model writes new ones.
//!
//! It renders replies whose parts are words that no template holds, and reads off what stands between those.

mod calls;
mod elements;
mod examples;
mod habits;
mod probes;
mod reasoning;

use self::probes::{CONTENT, Probes, place};
use crate::text::reply::Syntax;
use crate::text::reply::pattern::{Kind, Lexeme, Pattern};
use crate::text::reply::syntax::{CallSyntax, ContentSyntax, ReasoningSyntax};
use crate::text::{Chat, Message, Tokenizer};

pub(super) fn is_harmony(source: &str) -> bool {
    ["<|start|>", "<|channel|>", "<|message|>"].iter().all(|marker| source.contains(marker))
}

/// `render` repairs nothing.
pub(super) fn syntax(
    source: &str,
    tokenizer: &Tokenizer,
    render: &dyn Fn(&Chat) -> Option<String>,
) -> Syntax {
    if is_harmony(source) {
        return Syntax::harmony();
    }
    let mut probes = Probes::new(render, tokenizer);
    let reasoning = reasoning::derive(&probes, source, tokenizer);
    probes.reasoning_close = reasoning.as_ref().map(|reasoning| reasoning.close.clone());
    let mut content = content(&probes);
    let calls = calls::derive(&probes, &content).or_else(|| examples::derive(&probes, &content));
    content.closes = content_closes(&probes, &content, reasoning.as_ref(), calls.as_ref());
    Syntax { reasoning, content, calls: calls.map(habits::add_variants), is_harmony: false }
}

/// What opens the content: alone, after reasoning, and before a call.
fn content(probes: &Probes<'_>) -> ContentSyntax {
    let alone = Message::assistant(CONTENT);
    let messages = [alone.clone(), probes::reasoned(alone.clone()), probes::with_call(alone)];
    let mut content = ContentSyntax::default();
    for (index, message) in messages.into_iter().enumerate() {
        let answer = probes.answer(message).unwrap_or_default();
        let open = place(&answer, Kind::Content).map(|at| &answer[..at]);
        let Some(open) = open.filter(|open| open.iter().all(Lexeme::is_fixed)) else { continue };
        // Bare content shows that no opener is needed.
        if index > 0 && content.opens.is_empty() {
            break;
        }
        if index == 0 {
            content.space = answer[open.len()].space.clone();
        }
        if !open.is_empty() {
            add_new(&mut content.opens, open);
        }
    }
    if content.opens.is_empty() {
        let answer = probes.without_reasoning().answer(Message::assistant(CONTENT)).unwrap_or_default();
        content.space =
            answer.first().filter(|first| first.kind == Kind::Content).map_or("", |it| &it.space).into();
    }
    content
}

/// Bare content has none, unless the template closes it before a call as it does at the end.
fn content_closes(
    probes: &Probes<'_>,
    content: &ContentSyntax,
    reasoning: Option<&ReasoningSyntax>,
    calls: Option<&CallSyntax>,
) -> Vec<Pattern> {
    let ending = probes.end_of_content();
    let ending = &ending[..probes.length_before_end(&ending)];
    let mut openers = calls.into_iter().flat_map(|calls| &calls.openers_in_text);
    let is_framed = !content.opens.is_empty();
    let mut closes = Vec::from_iter(reasoning.filter(|_| is_framed).map(|reasoning| reasoning.close.clone()));
    if ending.first().is_some_and(|first| first.is_tag() && (is_framed || openers.any(|it| it[0] == *first)))
    {
        add_new(&mut closes, ending);
    }
    // Of two that start alike, the longer has to be tried first.
    closes.sort_by_key(|close| std::cmp::Reverse(close.len()));
    closes
}

fn add_new(patterns: &mut Vec<Pattern>, lexemes: &[Lexeme]) {
    if !patterns.iter().any(|pattern| **pattern == *lexemes) {
        patterns.push(lexemes.into());
    }
}

/// How many lexemes both start with.
fn common_start(one: &[Lexeme], other: &[Lexeme]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

fn common_end(one: &[Lexeme], other: &[Lexeme]) -> usize {
    one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| one == other).count()
}
