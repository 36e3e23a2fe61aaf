//! Gemma 4's calls: like JSON, but keys are bare, and strings lie unescaped between two markers.

use serde_json::Value as Json;

use super::calls::Call;

pub(super) const QUOTE: &str = "<|\"|>";

pub(super) fn parse(body: &str) -> Option<Call> {
    let body = body.strip_prefix("call:")?;
    let (name, mut rest) = body.split_at(body.find('{')?);
    let mut json = String::new();
    let mut open_brackets = Vec::new();
    let mut expects_key = false;
    while let Some(letter) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix(QUOTE) {
            let text;
            (text, rest) = quoted.split_once(QUOTE)?;
            json += &Json::from(text).to_string();
            expects_key = false;
        } else if expects_key && letter != '}' && !letter.is_whitespace() {
            let key;
            (key, rest) = rest.split_at(rest.find(':')?);
            json += &Json::from(key.trim_end()).to_string();
            expects_key = false;
        } else if let Some(after) = rest.strip_prefix("None") {
            // The template writes past nulls as Python does.
            json += "null";
            rest = after;
        } else {
            match letter {
                '{' | '[' => open_brackets.push(letter),
                '}' | ']' => drop(open_brackets.pop()),
                _ => {}
            }
            if !letter.is_whitespace() {
                expects_key = matches!(letter, '{' | ',') && open_brackets.last() == Some(&'{');
            }
            json.push(letter);
            rest = &rest[letter.len_utf8()..];
        }
    }
    Call::new(name, &json)
}
