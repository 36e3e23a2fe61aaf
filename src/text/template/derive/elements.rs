//! Reads off how a template writes arguments one by one.

use std::ops::Range;

use serde_json::{Value as Json, json};

use super::calls::Reach;
use super::probes::{AWKWARD, KEYS, Probes, TYPED, VALUES, calling, place, place_of};
use super::{common_end, common_start};
use crate::text::reply::pattern::{Kind, Lexeme, Pattern, spell};
use crate::text::reply::syntax::{Body, Elements, Form};

/// `one` is a call with one string.
pub(super) fn derive(probes: &Probes<'_>, one: &[Lexeme]) -> Option<(Body, Reach)> {
    let call = |arguments: Json| probes.answer(calling(&[arguments]));
    let (none, two) = (call(json!({}))?, call(json!({ KEYS[0]: VALUES[0], KEYS[1]: VALUES[1] }))?);
    let (key, value) = (place(one, Kind::Key)?, place(one, Kind::Value)?);
    let named = one[..key].iter().rposition(|lexeme| lexeme.kind == Kind::Name).filter(|_| key < value)? + 1;
    let second_key = place_of(&two, KEYS[1])?;
    let texts = Texts {
        before_key: &one[named..key],
        between: two.get(value + 1..second_key)?,
        after_value: &one[value + 1..],
        without: none.get(named..)?,
    };
    let cut = texts.best_cut();
    let (start, end) = (key - cut.opener, value + 1 + cut.closer);
    // Whatever its type, an element has the same lexemes around it.
    let element = |key: &str, value: Json| {
        let reply = call(json!({ key: value }))?;
        let end = reply.len().checked_sub(one.len() - end)?;
        Some(Pattern::from(reply.get(start..end)?)).filter(|element| element.has(Kind::Key))
    };
    let string = form("string", &one[start..end], value - start..value - start + 1)?;
    let (forms, item_key) = forms(string, element)?;
    let elements = Elements {
        forms,
        before: one[named + cut.head..start].into(),
        between: texts.between[cut.closer..texts.between.len() - cut.opener].into(),
        after: one[end..one.len() - cut.tail].into(),
        gap: two[second_key - cut.opener].space.clone(),
        empty_space: none.get(none.len() - cut.tail).map(|first| first.space.clone()).unwrap_or_default(),
        item_key,
    };
    let reach = Reach { before: key - named - cut.head, after: texts.after_value.len() - cut.tail };
    Some((Body::Elements(elements), reach))
}

/// What a template writes from the tool's name on.
struct Texts<'a> {
    before_key: &'a [Lexeme],
    /// From one value to the next key.
    between: &'a [Lexeme],
    after_value: &'a [Lexeme],
    /// All of it, in a call without arguments.
    without: &'a [Lexeme],
}

/// How many lexemes belong to the call before and after its arguments, and to an element before its key and after
/// its value.
#[derive(Clone, Copy)]
struct Cut {
    head: usize,
    tail: usize,
    opener: usize,
    closer: usize,
}

impl Texts<'_> {
    fn cut(&self, head: usize) -> Cut {
        let tail = common_end(self.after_value, &self.without[head..]);
        let opener = common_end(&self.before_key[head..], self.between);
        let closers = [
            &self.after_value[..self.after_value.len() - tail],
            &self.between[..self.between.len() - opener],
        ];
        Cut { head, tail, opener, closer: common_start(closers[0], closers[1]) }
    }

    /// Where neighbouring markers start or end alike, several cuts leave nothing over. The best lets an element's
    /// opener start as its closer does, and the next best follows a tag.
    fn best_cut(&self) -> Cut {
        let longest = common_start(self.before_key, self.without);
        let is_exact = |cut: &Cut| {
            cut.head + cut.opener == self.before_key.len()
                && cut.closer + cut.tail == self.after_value.len()
                && cut.head + cut.tail == self.without.len()
        };
        let mut cuts = (0..=longest).map(|head| self.cut(head)).filter(is_exact);
        let paired = cuts.clone().find(|cut| self.before_key.get(cut.head) == self.after_value.first());
        let after_tag =
            cuts.clone().rfind(|cut| self.before_key[..cut.head].last().is_some_and(Lexeme::is_tag));
        let starts_marker =
            |cut: &Cut| self.before_key.get(cut.head).is_none_or(|next| !"\">".contains(&next.text));
        paired.or(after_tag).or_else(|| cuts.find(starts_marker)).unwrap_or_else(|| self.cut(longest))
    }
}

/// Those of all types, and [`Elements::item_key`].
fn forms(
    string: Form,
    element: impl Fn(&str, Json) -> Option<Pattern>,
) -> Option<(Vec<Form>, Option<String>)> {
    let mut forms = vec![string];
    let mut item_key = None;
    for (kind, key, value) in TYPED {
        let element = element(key, serde_json::from_str(value).ok()?).unwrap_or_default();
        let own = value_in(&element, kind).and_then(|value| form(kind, &element, value));
        if own.is_none() && kind == "array" {
            let item = element[..place(&element, Kind::Value)?].iter().rfind(|lexeme| lexeme.is_tag())?;
            item_key = Some(item.text.trim_matches(['<', '>']).to_owned());
        }
        forms.push(own.or_else(|| Some(Form { kind, ..forms.get(1)?.clone() }))?);
    }
    let awkward = element(KEYS[0], AWKWARD.into())?;
    let value = place_of(&awkward, VALUES[0])?..place_of(&awkward, VALUES[1])? + 1;
    if spell(awkward.get(value.clone())?).trim_start() == AWKWARD {
        let second = form("string", &awkward, value)?;
        forms.extend((!second.looks_like(&forms[0])).then_some(second));
    } else {
        // Strings are escaped, so their quotes are their own.
        forms[0] = Form { kind: "string", ..forms[1].clone() };
        forms.iter_mut().for_each(|form| form.is_literal = true);
    }
    Some((forms, item_key))
}

/// Where an element has its value from [`TYPED`], as JSON or Python writes it.
fn value_in(element: &[Lexeme], kind: &str) -> Option<Range<usize>> {
    let last = |words: [&str; 2]| element.iter().rposition(|lexeme| words.contains(&&*lexeme.text));
    let at = match kind {
        "boolean" => last(["true", "True"])?,
        "null" => last(["null", "None"])?,
        _ => place(element, Kind::Value)?,
    };
    let (before, brackets) = match kind {
        "array" => (1, ["[", "]"]),
        "object" => (5, ["{", "}"]),
        _ => return Some(at..at + 1),
    };
    let start = at.checked_sub(before)?;
    ([&*element[start].text, &element.get(at + 1)?.text] == brackets).then_some(start..at + 2)
}

fn form(kind: &'static str, element: &[Lexeme], value: Range<usize>) -> Option<Form> {
    let open = Pattern::from(&element[..value.start]);
    let mut close = Pattern::from(&element[value.end..]);
    close.0.iter_mut().filter(|lexeme| lexeme.kind == Kind::Key).for_each(|key| key.kind = Kind::SameKey);
    let is_literal = close.is_empty() && kind != "string";
    let space = element[value.start].space.clone();
    open.has(Kind::Key).then_some(Form { kind, open, space, close, is_literal })
}
