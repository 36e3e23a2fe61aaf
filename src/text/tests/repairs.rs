//! Conversations that other servers take, on templates with the rules of published ones.

use serde_json::json;

use super::families::template;
use super::*;
use crate::text::{Chat, ChatTemplate, Message, ToolCall, builtin_chat_template};

/// Mistral's: turns alternate, none is empty, ids have nine characters, and text beside calls is dropped.
const STRICT: &str = "
{%- set last = namespace(role='assistant') %}
{%- for m in messages %}
    {%- if m.role == 'system' %}
        {{- '' if loop.first else raise_exception('late') }}[S {{ m.content }}]
    {%- elif m.role == 'tool' %}
        {{- '' if m.tool_call_id | length == 9 else raise_exception('id') }}[T {{ m.tool_call_id }} {{ m.content }}]
    {%- elif m.tool_calls %}
        {%- for call in m.tool_calls %}
            {{- '' if call.id | length == 9 else raise_exception('id') }}[C {{ call.id }} {{ call.function.name }}
            {{- call.function.arguments.values() | join }}]
        {%- endfor %}
    {%- elif m.role == last.role or not m.content %}
        {{- raise_exception('turns') }}
    {%- else %}
        {%- set last.role = m.role %}[{{ m.role[0] | upper }} {{ m.content }}]
    {%- endif %}
{%- endfor %}";

fn render(source: &str, chat: &Chat) -> String {
    let tokenizer = load("qwen2");
    ChatTemplate::new(source.into()).render(&tokenizer, chat).unwrap().text
}

fn calling(calls: &[(&str, &str)]) -> Message {
    let tool_calls = calls.iter().map(|&(id, name)| ToolCall::new(id, name, "{}")).collect();
    Message { tool_calls, ..Message::assistant("") }
}

fn after_hi(messages: &[Message]) -> Chat {
    Chat::new([&[Message::user("Hi")], messages].concat())
}

#[test]
fn turns_are_made_to_alternate() {
    let user = Message::user("u");
    let said = Message::assistant("a");
    let call = calling(&[("abcdefghi", "f")]);
    let result = Message::tool("abcdefghi", "r");
    let round = "[C abcdefghi f][T abcdefghi r]";
    for (messages, expected) in [
        (vec![user.clone()], "[U Hi\n\nu]".to_owned()),
        (vec![Message::system("s"), user.clone()], "[S s][U Hi\n\nu]".into()),
        (vec![said.clone(), said.clone(), user.clone()], "[U Hi][A a\n\na][U u]".into()),
        (vec![said.clone(), said.clone()], "[U Hi][A a\n\na".into()),
        (vec![call.clone(), result.clone(), user.clone()], format!("[U Hi]{round}[A  ][U u]")),
        (vec![said.clone(), call, result, said, user], format!("[U Hi][A a][U  ]{round}[A a][U u]")),
    ] {
        assert_eq!(render(STRICT, &after_hi(&messages)), expected);
    }
}

#[test]
fn results_stay_with_their_calls_whatever_the_ids() {
    let named = |name: &str| Message { name: Some(name.into()), ..Message::new("tool", name) };
    let swapped = "[U Hi][C call00001 f][C call00002 g][T call00002 g][T call00001 f]";
    for messages in [
        [
            calling(&[("toolu_01-é", "f"), ("2", "g")]),
            Message::tool("2", "g"),
            Message::tool("toolu_01-é", "f"),
        ],
        [calling(&[("", "f"), ("", "g")]), named("g"), named("f")],
    ] {
        assert_eq!(render(STRICT, &after_hi(&messages)), swapped);
    }
    for id in ["call_0", ""] {
        let round = [calling(&[(id, "f")]), Message::tool(id, "r")];
        let expected = "[U Hi][C call00001 f][T call00001 r][C call00002 f][T call00002 r]";
        assert_eq!(render(STRICT, &after_hi(&[round.clone(), round].concat())), expected);
    }
    let taken = [
        calling(&[("x", "f"), ("call00001", "g")]),
        Message::new("tool", "f"),
        Message::tool("call00001", "g"),
    ];
    assert_eq!(
        render(STRICT, &after_hi(&taken)),
        "[U Hi][C call00002 f][C call00001 g][T call00002 f][T call00001 g]"
    );
}

#[test]
fn only_what_a_template_needs_is_changed() {
    let mut chat =
        after_hi(&[Message::user("u"), calling(&[("long-id", "f")]), Message::tool("long-id", "r")]);
    let properties = json!({ "a": { "items": { "properties": { "b": {} } } } });
    chat.tools = vec![
        json!({ "function": { "name": "f", "description": null } }),
        json!({ "function": { "name": "g", "parameters": { "properties": properties } } }),
    ];
    let all = "{{ tools | tojson }}{{ messages | tojson }}";
    let untouched = render(all, &chat);
    let needing = |text: &str| render(&format!("{{% set needed = '' + {text} %}}{all}"), &chat);
    assert_eq!(untouched.matches("long-id").count(), 2);

    let named =
        untouched.replace(r#""tool_call_id": "long-id""#, r#""tool_call_id": "long-id", "name": "f""#);
    assert_eq!(needing("(messages[-1].name if messages[-1].role == 'tool' else '')"), named);
    for (needed, added) in [
        ("tools[0].function.description", r#""name": "f", "description": ""}"#),
        ("tools[0].function.parameters.type", r#"null, "parameters": {"type": "object", "properties": {}"#),
        ("tools[1].function.parameters.properties.a.description", r#""b": {"description": ""}"#),
    ] {
        let prompt = needing(needed);
        assert!(prompt.contains(added), "{prompt}");
        assert_eq!(prompt.split_once("[{\"role").unwrap().1, untouched.split_once("[{\"role").unwrap().1);
    }
}

#[test]
fn a_template_that_shows_one_call_a_turn_loses_none() {
    let tokenizer = load("qwen2");
    let chat = after_hi(&[
        calling(&[("1", "f"), ("2", "g")]),
        Message::tool("2", "of g"),
        Message::tool("1", "of f"),
    ]);
    let prompt = template("harmony").render(&tokenizer, &chat).unwrap().text;
    let places = ["functions.f", "of f", "functions.g", "of g"].map(|text| prompt.find(text).unwrap());
    assert!(places.is_sorted(), "{prompt}");
}

#[test]
fn a_template_without_tools_gets_past_calls_as_text() {
    let chat = after_hi(&[calling(&[("1", "f")]), Message::tool("1", "r")]);
    let refusing =
        "{% for m in messages %}{{ raise_exception('role') if m.role == 'tool' else m.content }}{% endfor %}";
    assert_eq!(
        render(refusing, &chat),
        "Hi<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call><tool_response>\nr\n</tool_response>"
    );
    assert_eq!(
        render(builtin_chat_template("mistral-v7-tekken").unwrap(), &chat),
        "[INST]Hi[/INST]<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call></s>\
         [INST]<tool_response>\nr\n</tool_response>[/INST]"
    );
}
