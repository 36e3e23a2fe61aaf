//! Finds a place for `developer` and late `system` messages, which many templates refuse or drop.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::text::Message;

/// The messages, changed as little as it takes for all of them to reach the prompt.
pub(super) fn arrange(
    messages: &[Message],
    tag: char,
    render: impl Fn(&[Message]) -> Result<String>,
) -> Result<Cow<'_, [Message]>> {
    let is_at_risk = |(index, message): (usize, &Message)| match message.role.as_str() {
        "user" | "assistant" | "tool" => false,
        "system" => index > 0,
        _ => true,
    };
    if !messages.iter().enumerate().any(is_at_risk) {
        return Ok(messages.into());
    }
    let is_watched = |message: &Message| !matches!(message.role.as_str(), "user" | "assistant" | "tool");
    let label = |index: usize| format!("{tag}{index}{tag}");
    let watched: Vec<usize> = (0..messages.len()).filter(|&index| is_watched(&messages[index])).collect();
    let mut probe = messages.to_vec();
    watched.iter().for_each(|&index| probe[index].content += &label(index));

    let mut failure = None;
    for change in [|same| same, as_system, gathered, within_user_turn] {
        let lost = render(&change(probe.clone())).map(|text| {
            let found: std::collections::HashSet<&str> = text.split(tag).skip(1).step_by(2).collect();
            watched.iter().find(|index| !found.contains(index.to_string().as_str()))
        });
        failure = Some(match lost {
            Ok(None) => return Ok(change(messages.to_vec()).into()),
            Ok(Some(index)) => Error::in_field(
                &format!("messages[{index}].role"),
                "is a role that the model's chat template leaves out. Use system, user, assistant or tool",
            ),
            Err(error) => error,
        });
    }
    failure.map_or(Ok(messages.into()), Err)
}

fn as_system(mut messages: Vec<Message>) -> Vec<Message> {
    for message in messages.iter_mut().filter(|message| message.role == "developer") {
        "system".clone_into(&mut message.role);
    }
    messages
}

/// All instructions become the first message.
fn gathered(messages: Vec<Message>) -> Vec<Message> {
    let (instructions, mut rest): (Vec<_>, Vec<_>) =
        as_system(messages).into_iter().partition(|message| message.role == "system");
    if !instructions.is_empty() {
        let texts: Vec<String> = instructions.into_iter().map(|message| message.content).collect();
        rest.insert(0, Message::system(texts.join("\n\n")));
    }
    rest
}

/// For templates that have no system turn at all.
fn within_user_turn(messages: Vec<Message>) -> Vec<Message> {
    let mut messages = gathered(messages);
    if let [first, second, ..] = &mut messages[..]
        && (first.role.as_str(), second.role.as_str()) == ("system", "user")
    {
        second.content = format!("{}\n\n{}", first.content, second.content);
        second.joints.iter_mut().for_each(|joint| *joint += first.content.len() + 2);
        messages.remove(0);
    }
    messages
}
