//! What models write although their templates' past turns do not show it.

use crate::text::Tokenizer;
use crate::text::reply::pattern::{Kind, Pattern};
use crate::text::reply::syntax::{CallSyntax, ReasoningSyntax};

const USUAL_REASONING: [[&str; 2]; 4] = [
    ["<|channel>thought", "<channel|>"],
    ["[THINK]", "[/THINK]"],
    ["<|inner_prefix|>", "<|inner_suffix|>"],
    ["<think>", "</think>"],
];

/// Markers that the template mentions, or else the vocabulary.
pub(super) fn usual_reasoning(source: &str, tokenizer: &Tokenizer) -> Option<ReasoningSyntax> {
    let mentioned =
        USUAL_REASONING.into_iter().find(|pair| pair.iter().any(|marker| source.contains(marker)));
    let as_tokens =
        || USUAL_REASONING.into_iter().find(|[_, close]| tokenizer.vocabulary.id(close).is_some());
    let [open, close] = mentioned.or_else(as_tokens)?;
    Some(reasoning_between(open, close, mentioned.is_some()))
}

pub(super) fn reasoning_between(open: &str, close: &str, is_expected: bool) -> ReasoningSyntax {
    let gap = if close == "</think>" { "\n\n" } else { "" };
    ReasoningSyntax {
        open: Pattern::of(open),
        space: String::new(),
        close: Pattern::of(close),
        gap: gap.into(),
        is_expected,
        is_unannounced: false,
    }
}

/// Llama may put `<|python_tag|>` before a bare call, and Mistral's models write a call's id or not as they please.
pub(super) fn add_variants(mut calls: CallSyntax) -> CallSyntax {
    if calls.is_bare() {
        calls.openers_in_text.push(Pattern::of("<|python_tag|>"));
    }
    let id = Pattern::lex("[CALL_ID]id", &[("id", Kind::Id)]);
    for patterns in [&mut calls.openers, &mut calls.openers_in_text, &mut calls.joints] {
        let variant = |pattern: &Pattern| {
            let (last, head) = pattern.split_last().filter(|(last, _)| last.text == "[ARGS]")?;
            let mut variant = head.strip_suffix(&id[..]).map_or_else(|| [head, &id].concat(), <[_]>::to_vec);
            variant.push(last.clone());
            Some(Pattern(variant))
        };
        patterns.extend(Vec::from_iter(patterns.iter().filter_map(variant)));
    }
    calls
}
