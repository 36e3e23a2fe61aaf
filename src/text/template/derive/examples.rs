//! For a template that writes no past calls, takes the example of one that its prompt gives the model.

use regex_automata::meta::Regex;
use serde_json::Value as Json;

use super::calls;
use super::probes::{Probes, calling, lex, plain_arguments};
use crate::text::reply::pattern::{Kind, Lexeme, spell};
use crate::text::reply::syntax::{CallSyntax, ContentSyntax};
use crate::text::template::variables;
use crate::text::{Chat, ToolCall};

/// Calls are `open`, each one's text with `separator` between, and `close`.
struct Example {
    open: String,
    separator: String,
    close: String,
    /// `None` for an object with `name` and `arguments`.
    tags: Option<Tags>,
}

/// The text before and after the name, before and after a key, after a value, and at the end of a call.
struct Tags {
    name: [String; 2],
    key: [String; 2],
    after_value: String,
    end: String,
}

/// Derives the syntax as if the template wrote calls as its example does.
pub(super) fn derive(probes: &Probes<'_>, content: &ContentSyntax) -> Option<CallSyntax> {
    if probes.turn(calling(&[plain_arguments(0)])).is_some_and(|turn| turn.has(Kind::Value)) {
        return None;
    }
    let prompt = probes.whole_prompt()?;
    let lexemes = lex(&prompt);
    let mut tags = (0..lexemes.len()).filter(|&at| lexemes[at].is_tag());
    let example = tags.find_map(|at| in_json(&lexemes[at..])).or_else(|| in_tags(&prompt))?;
    let render = |chat: &Chat| {
        let mut chat = chat.clone();
        for message in chat.messages.iter_mut().filter(|message| !message.tool_calls.is_empty()) {
            message.content += &example.write(&std::mem::take(&mut message.tool_calls));
        }
        (probes.render)(&chat)
    };
    let mut probes: Probes<'_> = probes.clone();
    probes.render = &render;
    calls::derive(&probes, content)
}

/// Such as `<tool_call>{"name": …, "arguments": …}</tool_call>`, or a list of those objects, at the start of `text`.
fn in_json(text: &[Lexeme]) -> Option<Example> {
    let closer = text[0].text.replacen('<', "</", 1);
    let end = 1 + text[1..].iter().position(|lexeme| lexeme.text == closer)?;
    let brackets = usize::from(text[1].text == "[" && text[end - 1].text == "]");
    let object = text.get(1 + brackets..end - brackets)?;
    let has_key = |key| spell(object).contains(&format!("\"{key}\":"));
    if object.first()?.text != "{" || !has_key("name") || !has_key("arguments") {
        return None;
    }
    let open = spell(&text[..=brackets]).trim_start().to_owned() + &object[0].space;
    let close = spell(&text[end - brackets..=end]);
    let separator = if brackets > 0 { ", ".into() } else { format!("{close}\n{open}") };
    Some(Example { open, separator, close, tags: None })
}

/// Such as `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`.
fn in_tags(prompt: &str) -> Option<Example> {
    let named = r#"(<([\w:]+)(?:=| name="))[^<>"]+("?>"#;
    let pattern = format!(r"(?:<([\w:]+)>(\s*))?{named}\s*){named}\n?)[^<]*?(\n?</[\w:]+>\s*)");
    let regex = Regex::new(&pattern).expect("the pattern is valid");
    let found = regex.captures_iter(prompt).next()?;
    let [wrapper, space, before_name, function, after_name, before_key, _, after_key, after_value] =
        std::array::from_fn(|group| found.get_group(group + 1).map_or("", |span| &prompt[span]).to_owned());
    let (open, close) = match wrapper.is_empty() {
        true => Default::default(),
        false => (format!("<{wrapper}>{space}"), format!("{space}</{wrapper}>")),
    };
    let end = format!("</{function}>");
    // An example may be squeezed onto one line, though the model gives each value a line of its own.
    let after_key = format!("{}\n", after_key.trim_end());
    let after_value = format!("\n{}", after_value.trim_start());
    let tags = Tags { name: [before_name, after_name], key: [before_key, after_key], after_value, end };
    Some(Example { separator: format!("{close}\n{open}"), open, close, tags: Some(tags) })
}

impl Example {
    fn write(&self, calls: &[ToolCall]) -> String {
        let call = |call: &ToolCall| match &self.tags {
            Some(tags) => tags.write(call),
            None => format!(r#"{{"name": "{}", "arguments": {}}}"#, call.name, call.arguments),
        };
        format!(
            "{}{}{}",
            self.open,
            calls.iter().map(call).collect::<Vec<_>>().join(&self.separator),
            self.close
        )
    }
}

impl Tags {
    fn write(&self, call: &ToolCall) -> String {
        let arguments = variables::arguments(call).unwrap_or_default();
        let element = |(key, value): (&String, &Json)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            self.key.join(key) + &text + &self.after_value
        };
        let elements: String = arguments.as_object().into_iter().flatten().map(element).collect();
        self.name.join(&call.name) + &elements + &self.end
    }
}
