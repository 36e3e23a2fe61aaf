//! Values as Python's `str` writes them, which is how templates print past arguments.

use minijinja::value::ValueKind;
use minijinja::{Error, Output, State, Value};

use super::marks;

const MAX_DEPTH: usize = 128;

pub(super) fn print(output: &mut Output<'_>, state: &mut State<'_, '_>, value: &Value) -> Result<(), Error> {
    Ok(write!(output, "{}", string(state, value))?)
}

/// The `string` filter.
pub(super) fn string(state: &State<'_, '_>, value: &Value) -> Value {
    match value.kind() {
        ValueKind::String => value.clone(),
        _ => repr(value, marks::mark(state), 0).into(),
    }
}

fn repr(value: &Value, mark: Option<char>, depth: usize) -> String {
    let part = |part: &Value| repr(part, mark, depth + 1);
    let joined = |write: &dyn Fn(&Value) -> String| {
        value.try_iter().into_iter().flatten().map(|item| write(&item)).collect::<Vec<_>>().join(", ")
    };
    match value.kind() {
        _ if depth > MAX_DEPTH => "...".to_owned(),
        ValueKind::String => quoted(value.as_str().unwrap_or_default(), mark),
        ValueKind::Number if !value.is_integer() => {
            f64::try_from(value.clone()).map_or_else(|_| value.to_string(), float)
        }
        ValueKind::Seq if !value.is_tuple() => format!("[{}]", joined(&part)),
        ValueKind::Map => {
            let entry =
                |key: &Value| format!("{}: {}", part(key), part(&value.get_item(key).unwrap_or_default()));
            format!("{{{}}}", joined(&entry))
        }
        _ => value.to_string(),
    }
}

fn quoted(text: &str, mark: Option<char>) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escaped = |letter: char| match (letter, u32::from(letter)) {
        ('\n' | '\r' | '\t' | '\\', _) => letter.escape_default().to_string(),
        _ if letter == quote => format!("\\{quote}"),
        _ if is_printable(letter) || Some(letter) == mark => letter.to_string(),
        (_, code @ ..0x100) => format!("\\x{code:02x}"),
        (_, code @ ..0x1_0000) => format!("\\u{code:04x}"),
        (_, code) => format!("\\U{code:08x}"),
    };
    format!("{quote}{}{quote}", text.chars().map(escaped).collect::<String>())
}

/// Rust escapes what Python does, and also an accent at the start of a string.
fn is_printable(letter: char) -> bool {
    !format!("a{letter}").escape_debug().skip(1).take(2).eq("\\u".chars()) && letter != '\0'
}

/// Rust and Python choose the same digits, but Python signs and pads the exponent.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
