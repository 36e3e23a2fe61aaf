//! Templates that show little of their syntax, or one that is hard to read.

use std::time::{Duration, Instant};

use serde_json::json;

use super::families::*;
use super::*;
use crate::text::{Chat, ChatTemplate, Message, Piece, ReplyStream, ToolCall};

const TOOLS: &str = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}";

/// A template with this text for the assistant's past turns, and this end of a prompt.
fn source(past: &str, prompt: &str) -> String {
    format!(
        "{{% for m in messages %}}<|start|>{{{{ m.role }}}}:{{% if m.role == 'assistant' %}}{past}{{% else %}}\
         {{{{ m.content }}}}{{% endif %}}</s>{{% endfor %}}{{% if add_generation_prompt %}}<|start|>assistant:{prompt}\
         {{% endif %}}"
    )
}

fn reply(template: &ChatTemplate, chat: &Chat, text: &str) -> Result<Piece> {
    let tokenizer = with_markers(&[], false);
    let (_, format) = template.prepare(&tokenizer, chat)?;
    Ok(read(&tokenizer, &format, &[], &bytewise(&tokenizer, text)))
}

fn calls(piece: &Piece) -> Json {
    piece
        .calls
        .iter()
        .map(|call| json!([call.name, serde_json::from_str::<Json>(&call.arguments).unwrap()]))
        .collect()
}

#[test]
fn reasoning_is_found_where_past_turns_lack_it() {
    let chat = Chat::new(vec![Message::user("Hi")]);
    for (past, prompt, text) in [
        ("{{ m.content }}", "{{ '<mull></mull>' if enable_thinking is false }}", "<mull>hm</mull>Yes"),
        ("{{ m.content }}", "<mull>{{ '</mull>' if enable_thinking is false }}", "hm</mull>Yes"),
        ("{{ m.content.split('[/MULL]')[-1] }}", "[MULL]", "hm[/MULL]Yes"),
        ("{{ m.content.split('</think>')[-1] }}", "", "<think>\nhm\n</think>\n\nYes"),
    ] {
        let piece = reply(&ChatTemplate::new(source(past, prompt)), &chat, text).unwrap();
        assert_eq!((&*piece.reasoning, &*piece.text), ("hm", "Yes"), "{prompt}");
    }
}

#[test]
fn reasoning_without_an_opener_is_content_unless_it_is_closed() {
    let template = ChatTemplate::new(source("{{ m.thinking + '<so>' if m.thinking }}{{ m.content }}", ""));
    for (text, reasoning) in [("hm<so>Yes", "hm"), ("Yes", "")] {
        let piece = reply(&template, &Chat::new(vec![Message::user("Hi")]), text).unwrap();
        assert_eq!((&*piece.reasoning, &*piece.text), (reasoning, "Yes"));
    }
}

#[test]
fn a_template_that_would_print_parts_gets_no_reasoning_in_them() {
    let answer = Message { reasoning: "hm".into(), ..Message::assistant("Yes") };
    let chat = Chat::new(vec![Message::user("Hi"), answer, Message::user("So")]);
    for past in ["{{ m.content }}", "{{ m.content if m.content is string else m.content | tojson }}"] {
        let prompt = ChatTemplate::new(source(past, "")).render(&load("qwen2"), &chat).unwrap().text;
        assert!(prompt.contains("assistant:Yes</s>"), "{prompt}");
    }
}

#[test]
fn an_example_in_the_prompt_stands_in_for_past_calls() {
    let call = r#"{"name": "f", "arguments": {"code": "1"}}"#;
    for (example, text) in [
        (
            "<go><fn=NAME><arg=KEY>VALUE</arg></fn></go>",
            "<go>\n<fn=f>\n<arg=code>\n1\n</arg>\n</fn>\n</go>".repeat(2),
        ),
        (
            "<fn name=\"a\">\n<arg name=\"b\">\nc\n</arg>\n</fn>",
            "<fn name=\"f\"><arg name=\"code\">1</arg></fn>".repeat(2),
        ),
        (r#"<go>{"arguments": <object>, "name": <name>}</go>"#, format!("<go>{call}</go>\n<go>{call}</go>")),
        (
            r#"<go> tags: <all>[{"name": "f", "arguments": {} }]</all>"#,
            format!("<all>[{call}, {call}]</all>"),
        ),
    ] {
        let template = ChatTemplate::new(format!("{TOOLS}Use {example}.{}", source("{{ m.content }}", "")));
        let piece = reply(&template, &chat_with_tools(), &text).unwrap();
        assert_eq!(
            (calls(&piece), &*piece.text),
            (json!([["f", { "code": "1" }], ["f", { "code": "1" }]]), "")
        );
    }
}

#[test]
fn tools_are_refused_where_calls_would_not_read_back() {
    for call in [
        "<go>{{ c.function.arguments | tojson }}</go>",
        "<go>{{ c.function.name }} {{ c.function.arguments.values() | join(' ') }}</go>",
        "<go>{{ c.function.name }}{% for k, v in c.function.arguments | items %}<{{ k }}>{{ v | e }}</>{% endfor %}</go>",
    ] {
        let past = format!("{{% for c in m.tool_calls %}}{call}{{% endfor %}}");
        let template = ChatTemplate::new(TOOLS.to_owned() + &source(&past, ""));
        assert_fails(
            reply(&template, &chat_with_tools(), ""),
            ErrorKind::InvalidRequest,
            "how a call is written",
        );
    }
}

#[test]
fn a_template_that_only_writes_calls_gets_the_tools_as_instructions() {
    let mut chat = chat_with_tools();
    let tool_calls = vec![ToolCall::new("a", "f", r#"{"count": 2}"#)];
    chat.messages.extend([Message { tool_calls, ..Message::assistant("Wait") }, Message::tool("a", "Done")]);
    let prompt = template("numbered").render_with_tools(&load("qwen2"), &chat).unwrap().text;
    assert!(prompt.starts_with("<|start|>system\nYou can call these tools:\n{\"name\":\"f\","), "{prompt}");
    assert!(
        prompt.contains("Wait<|im_end|>") && prompt.contains("tools.f:0\n```json\n{\"count\":2}\n"),
        "{prompt}"
    );
}

#[test]
fn the_template_named_tool_use_takes_over_for_tools() {
    let for_tools = std::fs::read_to_string(fixture("../replies/pairs.jinja")).unwrap();
    let file = with_key(open("qwen2.gguf"), "tokenizer.chat_template", Value::String("plain".into()));
    let file = with_key(file, "tokenizer.chat_template.tool_use", Value::String(for_tools.clone()));
    let folder = with_edited_file("qwen2", "tokenizer_config.json", |json| {
        json["chat_template"] = json!([{ "name": "tool_use", "template": for_tools }, { "name": "default", "template": "plain" }]);
    });
    let apart = with_file(open("qwen2"), "chat_template.jinja", "plain");
    let apart = with_file(apart, "additional_chat_templates/tool_use.jinja", &for_tools);
    for checkpoint in [file, folder, apart] {
        let template = ChatTemplate::from_checkpoint(&checkpoint, None).unwrap().unwrap();
        let prompt = template.render_with_tools(&load("qwen2"), &Chat::new(vec![Message::user("Hi")]));
        assert_eq!(prompt.unwrap().text, "plain");
        let piece = reply(&template, &chat_with_tools(), "</muse><use>ping</use>").unwrap();
        assert_eq!(calls(&piece), json!([["ping", {}]]));
    }
}

#[test]
fn a_template_may_keep_a_queue_in_a_namespace() {
    let source = "{% set q = namespace(all=[]) %}{% for m in messages %}{% set text = m.content %}\
                  {%- set _ = q.all.append(text) -%} {% endfor %}{%- set one = q.all.pop(0) -%} {{ one }}{{ q.all }}";
    let chat = Chat::new(vec![Message::user("a"), Message::user("b")]);
    assert_eq!(ChatTemplate::new(source.into()).render(&load("qwen2"), &chat).unwrap().text, "a['b']");
}

#[test]
fn text_between_calls_joins_no_value() {
    let call = |code| format!("<use>f<k>code</k><v>{code}</v><k>count</k><v>1</v></use>");
    for code in ["a", "<k>code</k><v> opens one"] {
        let text = format!("</muse>{}and{}</v>.", call(code), call("b"));
        let piece = reply(&template("pairs"), &chat_with_tools(), &text).unwrap();
        let expected = [code, "b"].map(|code| json!(["f", { "code": code, "count": 1 }]));
        assert_eq!((calls(&piece), &*piece.text), (json!(expected), "and</v>."));
    }
}

#[test]
fn a_value_keeps_control_tokens() {
    let tokenizer = with_markers(&[], false);
    let tokens =
        tokenizer.encode("</muse><|start|>a<use>f<k>code</k><v><|start|></v></use>", &WITHOUT_BOS).unwrap();
    let piece = read(&tokenizer, &format("pairs", &tokenizer, &chat_with_tools()), &[], &tokens);
    assert_eq!((calls(&piece), &*piece.text), (json!([["f", { "code": "<|start|>" }]]), "a"));
}

#[test]
fn the_tokens_that_end_reasoning_do_end_it() {
    let tokenizer = with_markers(&["<|next|>"], true);
    for (family, start) in [("messages", "for=self<|body|>hm"), ("pairs", "hm"), ("actions", "<|plan|>hm")] {
        for has_gone_back in [false, true] {
            let mut stream =
                ReplyStream::new(&tokenizer, &[], &[], &format(family, &tokenizer, &chat_with_tools()), 0);
            bytewise(&tokenizer, start).into_iter().for_each(|token| drop(stream.push(&tokenizer, token)));
            assert!(stream.is_reasoning(), "{family}");
            for token in stream.end_of_reasoning(&tokenizer, has_gone_back) {
                assert_eq!(stream.push(&tokenizer, token), Piece::default(), "{family}");
            }
            assert!(!stream.is_reasoning(), "{family}");
        }
    }
}

#[test]
fn long_replies_take_linear_time() {
    for (family, start, part, end, count) in [
        ("pairs", "</muse><use>f<k>code</k><v>", "a</v></use> ", "</v></use>", 1),
        ("pairs", "</muse>", "<use>f<k>code</k><v>a</v></use>b", "", 10_000),
        ("pairs", "", "<use>f<k>code</k><v>a</v></use>b", "</muse>", 0),
        ("gemma", "<|tool_call>call:f{code:<|\"|>a<|\"|>}<tool_call|>", "no brace in this text ", "", 1),
    ] {
        let began = Instant::now();
        let piece =
            reply(&template(family), &chat_with_tools(), &[start, &part.repeat(10_000), end].concat());
        assert_eq!(piece.unwrap().calls.len(), count, "{part}");
        assert!(began.elapsed() < Duration::from_secs(60), "{part}");
    }
}
