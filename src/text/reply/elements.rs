//! Reads arguments that are written one by one, such as `<parameter=a>1</parameter>`, and writes them as JSON.
//!
//! Nothing in such a value is escaped, so it may hold its own closer. That ends it only where the reply goes on as it
//! should after a value, and where no element within the value is open. If no closer meets both conditions, the first
//! that meets the former does.

use std::collections::HashSet;

use serde_json::Value as Json;

use super::Tool;
use super::literal::{Literal, push_escaped};
use super::pattern::{Kind, Lexeme};
use super::scan::{self, Cursor, Decided};
use super::syntax::{CallSyntax, Elements, Form};
use super::values::Expected;

/// What stays the same during a call.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub calls: &'a CallSyntax,
    pub elements: &'a Elements,
    pub tools: &'a [Tool],
    pub arguments: Expected<'a>,
}

#[derive(Debug, Default)]
pub(super) struct ElementReader {
    keys: HashSet<String>,
    /// The element that is being read.
    key: String,
    form: usize,
    value: Option<Value>,
}

#[derive(Debug)]
enum Value {
    Bare(BareValue),
    Literal(Literal),
    /// A literal that awaits its closer.
    Complete,
}

/// Its offsets count from the start of the value's text, or of the part of it that is not yet in the JSON.
#[derive(Debug, Default)]
struct BareValue {
    /// The JSON holds its start.
    is_string: bool,
    scanned: usize,
    open_elements: usize,
    /// Where the latest opener within it ends. A quote there closes nothing.
    opened_until: usize,
    possible_end: Option<usize>,
}

/// How well the text after a closer fits the end of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    None,
    Possible,
    Good,
}

impl ElementReader {
    /// As [`Literal::read`]. It stops before the call's tail. With `takes_first_end`, a value ends at the first closer
    /// that may end it. It sets that once a search for a better one has failed, so that no text is searched twice.
    pub fn read(
        &mut self,
        cursor: &mut Cursor<'_>,
        setting: Setting<'_>,
        takes_first_end: &mut bool,
        json: &mut String,
    ) -> Decided<bool> {
        loop {
            let form = &setting.elements.forms[self.form];
            let is_sound = match &mut self.value {
                None => {
                    if self.open(cursor, setting, json)? {
                        continue;
                    }
                    let Some(end) = setting.end_of_elements(*cursor, self.keys.is_empty())? else {
                        return Ok(false);
                    };
                    *cursor = end;
                    *json += if self.keys.is_empty() { "{}" } else { "}" };
                    return Ok(true);
                }
                Some(Value::Literal(literal)) => {
                    let is_complete = literal.read(cursor, None, json)?;
                    self.value = Some(Value::Complete);
                    is_complete
                }
                Some(Value::Complete) => {
                    let end = Cursor { key: &self.key, ..*cursor }.follow(&form.close)?.map(|end| end.at);
                    self.value = None;
                    end.inspect(|end| *cursor = cursor.skip(end - cursor.at)).is_some()
                }
                Some(Value::Bare(value)) => {
                    let start = Cursor { key: &self.key, at: 0, ..*cursor };
                    let end = value.find_end(start, form, setting, &self.keys, takes_first_end);
                    if value.is_string && end.is_err() {
                        *cursor = cursor.skip(value.give_out(cursor.rest, json));
                    }
                    let Some(end) = end? else {
                        *cursor = cursor.skip(cursor.rest.len());
                        return Ok(false);
                    };
                    let text = &cursor.rest[..end];
                    if value.is_string {
                        push_escaped(json, text);
                        json.push('"');
                    } else {
                        *json += &self.typed(text, setting);
                    }
                    *cursor = cursor.skip(end);
                    self.value = Some(Value::Complete);
                    true
                }
            };
            if !is_sound {
                return Ok(false);
            }
        }
    }

    /// Starts on the next element, if there is one.
    fn open(&mut self, cursor: &mut Cursor<'_>, setting: Setting<'_>, json: &mut String) -> Decided<bool> {
        let Some((index, opened)) = setting.next_element(*cursor, self.keys.is_empty())? else {
            return Ok(false);
        };
        let form = &setting.elements.forms[index];
        *cursor = opened.literal(&form.space)?.unwrap_or(opened);
        *json += &format!("{}{}: ", if self.keys.is_empty() { "{" } else { ", " }, Json::from(opened.key));
        self.keys.insert(opened.key.into());
        (self.key, self.form) = (opened.key.into(), index);
        let is_shared =
            setting.elements.forms.iter().any(|other| other.kind != "string" && other.looks_like(form));
        let is_string =
            form.kind == "string" && (!is_shared || setting.arguments.property(&self.key).is_string());
        self.value = Some(if form.is_literal {
            Value::Literal(Literal::default())
        } else {
            json.extend(is_string.then_some('"'));
            Value::Bare(BareValue { is_string, ..BareValue::default() })
        });
        Ok(true)
    }

    fn typed(&self, text: &str, setting: Setting<'_>) -> String {
        let is_no_string = setting.elements.forms[self.form].kind != "string";
        let literal = is_no_string.then(|| Literal::whole(text)).flatten();
        literal.map_or_else(
            || setting.arguments.property(&self.key).json(text, setting.elements),
            |(json, _)| json,
        )
    }
}

impl BareValue {
    /// Its length, or `None` if it never ends. `start` has its key.
    fn find_end(
        &mut self,
        start: Cursor<'_>,
        form: &Form,
        setting: Setting<'_>,
        keys: &HashSet<String>,
        takes_first_end: &mut bool,
    ) -> Decided<Option<usize>> {
        let alike = || setting.elements.forms.iter().filter(|other| other.close == form.close);
        loop {
            let place = start.skip(self.scanned);
            let Some(letter) = place.peek()? else {
                *takes_first_end = true;
                return Ok(self.possible_end);
            };
            let mut next = place.at + letter.len_utf8();
            if let Some(closed) = place.marker(&form.close, 0)? {
                match setting.fit(closed, keys)? {
                    Fit::None => {}
                    fit if *takes_first_end || fit == Fit::Good && self.open_elements == 0 => {
                        return Ok(Some(place.at));
                    }
                    _ => drop(self.possible_end.get_or_insert(place.at)),
                }
                self.open_elements -= usize::from(self.open_elements > 0 && place.at >= self.opened_until);
                next = next.max(closed.at);
            } else if place.at >= self.opened_until
                && let Some(opened) = scan::first(alike(), |form| place.exactly(&form.open))?
                && (opened.key == start.key || !form.close.has(Kind::SameKey))
            {
                self.open_elements += 1;
                self.opened_until = opened.at;
            }
            self.scanned = next;
        }
    }

    /// Adds the part of `text` that is certainly within it to `json`, and gives its length.
    fn give_out(&mut self, text: &str, json: &mut String) -> usize {
        let length = self.possible_end.unwrap_or(self.scanned);
        push_escaped(json, &text[..length]);
        self.scanned -= length;
        self.opened_until = self.opened_until.saturating_sub(length);
        self.possible_end = self.possible_end.map(|_| 0);
        length
    }
}

impl Setting<'_> {
    /// The form whose opener reaches furthest, and where that ends. Of equals it is the first, which is the string's.
    fn next_element<'a>(self, cursor: Cursor<'a>, is_first: bool) -> Decided<Option<(usize, Cursor<'a>)>> {
        let joint = if is_first { &self.elements.before } else { &self.elements.between };
        let Some(start) = cursor.follow(joint)? else { return Ok(None) };
        let mut best: Option<(usize, Cursor<'a>)> = None;
        for (index, form) in self.elements.forms.iter().enumerate() {
            let end = start.follow(&form.open)?.filter(|end| best.is_none_or(|(_, best)| end.at > best.at));
            best = end.map(|end| (index, end)).or(best);
        }
        Ok(best)
    }

    /// Where the call's tail starts, if it follows.
    fn end_of_elements<'a>(self, cursor: Cursor<'a>, are_none: bool) -> Decided<Option<Cursor<'a>>> {
        let end = if are_none { Some(cursor) } else { cursor.follow(&self.elements.after)? };
        let Some(end) = end else { return Ok(None) };
        Ok(end.follow(self.calls.tail())?.map(|_| end))
    }

    fn fit(self, cursor: Cursor<'_>, keys: &HashSet<String>) -> Decided<Fit> {
        let good_if = |is_good| if is_good { Fit::Good } else { Fit::Possible };
        if let Some((_, next)) = self.next_element(cursor, false)? {
            return Ok(good_if(self.arguments.foresees(next.key) && !keys.contains(next.key)));
        }
        let Some(end) = self.end_of_elements(cursor, false)? else { return Ok(Fit::None) };
        if let Some(next) = scan::first(&self.calls.joints, |joint| end.follow(joint))? {
            let is_known = self.tools.iter().any(|tool| tool.name == next.name);
            if is_known || self.calls.tail().iter().any(Lexeme::is_tag) {
                return Ok(good_if(is_known));
            }
        }
        let (closed, count) = end.follow_partly(&self.calls.closing)?;
        let is_closed = count >= self.calls.own_length;
        Ok(match closed.is_at_end()? {
            true => Fit::Good,
            false if is_closed || self.calls.closing[..count].iter().any(Lexeme::is_tag) => Fit::Possible,
            false => Fit::None,
        })
    }
}
