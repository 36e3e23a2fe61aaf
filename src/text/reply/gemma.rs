//! Gemma 4's calls: like JSON, but keys are bare, and strings lie unescaped between two markers.

use serde_json::Value as Json;

use super::calls::Call;

pub(super) const QUOTE: &str = "<|\"|>";

pub(super) fn parse(body: &str) -> Option<Call> {
    let (Call { name, arguments }, rest) = transcribe(body)?;
    Call::new(&name, &arguments).filter(|_| rest.is_empty())
}

pub(super) fn parse_start(body: &str) -> Option<Call> {
    Some(transcribe(body)?.0)
}

/// The call as far as it is certain, and the text from the first string, key or word that is not complete.
fn transcribe(body: &str) -> Option<(Call, &str)> {
    let body = body.strip_prefix("call:")?;
    let (name, mut rest) = body.split_at(body.find('{')?);
    let mut json = String::new();
    let mut open_brackets = Vec::new();
    let mut expects_key = false;
    while let Some(letter) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix(QUOTE) {
            let whole = quoted.split_once(QUOTE);
            json += &Json::from(whole.map_or(quoted, |(text, _)| text)).to_string();
            let Some((_, after)) = whole else {
                json.pop();
                break;
            };
            rest = after;
            expects_key = false;
        } else if expects_key && letter != '}' && !letter.is_whitespace() {
            let key;
            let Some(colon) = rest.find(':') else { break };
            (key, rest) = rest.split_at(colon);
            json += &Json::from(key.trim_end()).to_string();
            expects_key = false;
        } else if let Some(after) = rest.strip_prefix("None") {
            // The template writes past nulls as Python does.
            json += "null";
            rest = after;
        } else if "None".starts_with(rest) {
            break;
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
    Some((Call { name: name.trim().into(), arguments: json.trim_end().into() }, rest))
}
