//! Reshapes past calls and their results. Each result stays with its call.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::pairs::{self, Place};
use super::turns::add_paragraph;
use super::variables;
use crate::text::Message;

pub(super) fn has_any(messages: &[Message]) -> bool {
    ids(messages).next().is_some()
}

pub(super) fn lacks_ids(messages: &[Message]) -> bool {
    ids(messages).any(str::is_empty)
}

/// Those of all calls and results. One that is missing is empty.
fn ids(messages: &[Message]) -> impl Iterator<Item = &str> {
    messages.iter().flat_map(|message| {
        let answered = (message.role == "tool").then(|| message.tool_call_id.as_deref().unwrap_or_default());
        message.tool_calls.iter().map(|call| call.id.as_str()).chain(answered)
    })
}

/// The only form that Mistral's templates take.
pub(super) fn is_short_id(id: &str) -> bool {
    id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Gives a short id to each call whose own `is_kept` denies, and to its results. They are numbered from the start,
/// so a conversation that grows keeps its prefix.
pub(super) fn replace_ids(messages: &mut [Message], is_kept: fn(&str) -> bool) {
    let pairs = pairs::find(messages);
    let taken: HashSet<String> = ids(messages).map(str::to_owned).collect();
    let mut unused = (1u64..).map(|number| format!("call{number:05}")).filter(|id| !taken.contains(id));
    for index in 0..messages.len() {
        for call in messages[index].tool_calls.iter_mut().filter(|call| !is_kept(&call.id)) {
            call.id = unused.next().unwrap_or_default();
        }
        let message = &messages[index];
        if let Some(&(turn, call)) = pairs.get(&index) {
            messages[index].tool_call_id = Some(messages[turn].tool_calls[call].id.clone());
        } else if message.role == "tool" && !message.tool_call_id.as_deref().is_some_and(is_kept) {
            messages[index].tool_call_id = unused.next();
        }
    }
}

pub(super) fn name_results(messages: &mut [Message]) {
    for (index, (turn, call)) in pairs::find(messages) {
        let name = messages[turn].tool_calls[call].name.clone();
        messages[index].name.get_or_insert(name);
    }
}

/// Gives each call a turn of its own, with its results right after it.
pub(super) fn separate(messages: &mut Vec<Message>) {
    let in_a_row = |two: &[Message]| two.iter().all(|message| !message.tool_calls.is_empty());
    if messages.iter().all(|message| message.tool_calls.len() < 2) && !messages.windows(2).any(in_a_row) {
        return;
    }
    let pairs = pairs::find(messages);
    let mut results: HashMap<Place, Vec<Message>> = HashMap::new();
    for (&index, &place) in &pairs {
        results.entry(place).or_default().push(std::mem::take(&mut messages[index]));
    }
    let others =
        std::mem::take(messages).into_iter().enumerate().filter(|(index, _)| !pairs.contains_key(index));
    for (index, mut message) in others {
        let calls = std::mem::take(&mut message.tool_calls);
        let mut first = Some(message);
        for (at, call) in calls.into_iter().enumerate() {
            let turn = first.take().unwrap_or_else(|| Message::assistant(""));
            messages.push(Message { tool_calls: vec![call], ..turn });
            messages.extend(results.remove(&(index, at)).unwrap_or_default());
        }
        messages.extend(first);
    }
}

/// For templates that have no place for calls.
pub(super) fn calls_as_text(messages: &mut [Message]) {
    for message in messages {
        for call in std::mem::take(&mut message.tool_calls) {
            let name = Json::from(call.name.as_str());
            let arguments = variables::arguments(&call).unwrap_or_default();
            let text = format!("<tool_call>\n{{\"name\": {name}, \"arguments\": {arguments}}}\n</tool_call>");
            add_paragraph(&mut message.content, &text);
        }
    }
}

/// For templates that have no place for results.
pub(super) fn results_as_text(messages: &mut [Message]) {
    for message in messages.iter_mut().filter(|message| message.role == "tool") {
        *message = Message::user(format!("<tool_response>\n{}\n</tool_response>", message.content));
    }
}
