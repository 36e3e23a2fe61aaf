//! Makes the user and the assistant take turns, for templates that insist on it.

use crate::text::Message;

/// Makes one turn of the user's, or the assistant's, that follow each other. A template may drop the text of a turn
/// with calls, and then text is not moved into one.
pub(super) fn join(messages: &mut Vec<Message>, keeps_text_beside_calls: bool) {
    messages.dedup_by(|next, turn| {
        let has_calls = |message: &Message| !message.tool_calls.is_empty();
        let would_lose_text = !keeps_text_beside_calls
            && (has_calls(turn) || has_calls(next))
            && [&*turn, &*next].iter().any(|message| !has_calls(message) && !message.content.is_empty());
        let joins =
            matches!(turn.role.as_str(), "user" | "assistant") && next.role == turn.role && !would_lose_text;
        if joins {
            add_paragraph(&mut turn.content, &next.content);
            let start = turn.content.len() - next.content.len();
            turn.joints.extend(next.joints.iter().map(|joint| start + joint));
            add_paragraph(&mut turn.reasoning, &next.reasoning);
            turn.tool_calls.append(&mut next.tool_calls);
        }
        joins
    });
}

/// Puts an empty turn wherever one is missing. As Mistral counts, the assistant's turn lasts until it has replied
/// without a call.
pub(super) fn alternate(messages: &mut Vec<Message>) {
    let mut is_users_turn = true;
    for message in std::mem::take(messages) {
        match message.role.as_str() {
            "user" => {
                messages.extend((!is_users_turn).then(|| Message::assistant("")));
                is_users_turn = false;
            }
            "assistant" => {
                messages.extend(is_users_turn.then(|| Message::user("")));
                is_users_turn = message.tool_calls.is_empty();
            }
            _ => {}
        }
        messages.push(message);
    }
}

/// For templates that refuse an empty turn.
pub(super) fn fill(messages: &mut [Message]) {
    for message in
        messages.iter_mut().filter(|message| message.content.is_empty() && message.tool_calls.is_empty())
    {
        message.content.push(' ');
    }
}

pub(super) fn add_paragraph(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}
